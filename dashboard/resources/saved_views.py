"""Saves and deletes named queries."""

from dashboard.models import SavedView
from tasks_bridge.actions.authorisation import Actor, Conflict, Refused, Role, action
from tasks_bridge.protocol.redaction import redact_text
from tasks_bridge.search.finding import matching
from tasks_bridge.search.paging import Sort
from tasks_bridge.storage.transactions import writing

LONGEST_NAME = 64


@action("view.save", Role.OPERATOR)
def save_view(actor: Actor, name: str, query: str, sort: Sort) -> SavedView:
    """Raises QueryError."""
    name = " ".join(name.split())
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise Refused(f"A view's name has 1 to {LONGEST_NAME} printable characters.", "name")
    matching(actor.allowed, query)
    if redact_text(query) != query:
        raise Refused("This query seems to hold a secret, which a saved view would show to others.", "q")
    with writing():
        view, is_new = SavedView.objects.get_or_create(
            name=name, made_in=actor.allowed.text, defaults={"query": query, "sort": sort}
        )
        if not is_new:
            raise Conflict(
                f"There is already a view named {name}. Choose another name, or delete that one first.", "name"
            )
        actor.log("view.save", target=name, detail=query)
    return view


@action("view.delete", Role.OPERATOR)
def delete_view(actor: Actor, view: SavedView) -> None:
    with writing():
        view.delete()
        actor.log("view.delete", target=view.name, detail=view.query)
