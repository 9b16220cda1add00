"""API routes for alert receivers and deliveries."""

from datetime import datetime
from typing import Any

from ninja import Field, Router, Schema, Status

from dashboard.api.base import Input, Request
from dashboard.api.tasks import LARGEST_PAGE, Limit
from dashboard.config.public_urls import public_url
from dashboard.resources.lookups import receiver_or_404
from tasks_bridge.actions import receivers as actions
from tasks_bridge.actions.authorisation import authorise
from tasks_bridge.models import Delivery, DeliveryState, Receiver, Topic
from tasks_bridge.search.paging import page_by_id

router = Router(tags=["alerts"])


class NewReceiver(Input):
    name: str
    url: str
    events: list[Topic] = list(Topic)
    rules: list[str] = []


class ReceiverChange(Input):
    url: str | None = None
    events: list[Topic] | None = None
    rules: list[str] | None = None


class ReceiverItem(Schema):
    name: str
    service: str
    events: list[Topic] = Field(alias="topics")
    rules: list[str] | None
    failures: int

    @staticmethod
    def resolve_rules(receiver: Receiver) -> list[str] | None:
        return actions.rule_names(receiver) if receiver.rules else None


class AddedReceiver(ReceiverItem):
    signing_secret: str | None


class Receivers(Schema):
    items: list[ReceiverItem]


class DeliveryItem(Schema):
    id: int
    receiver: str = Field(alias="receiver_name")
    type: str
    title: str
    state: DeliveryState
    attempts: int
    problem: str
    created_at: datetime
    tried_at: datetime | None


class Deliveries(Schema):
    items: list[DeliveryItem]
    next_cursor: str | None


@router.get("/receivers", response=Receivers)
def list_receivers(request: Request) -> dict[str, Any]:
    """`rules` is null for one that hears about every rule."""
    authorise(request.auth, actions.READ)
    return {"items": Receiver.objects.all()}


@router.post("/receivers", response={201: AddedReceiver})
def add_receiver(request: Request, body: NewReceiver) -> Status[Receiver]:
    """`url` is an apprise URL or a webhook's. It is never shown again, and nor is a webhook's `signing_secret`."""
    origin = public_url(request, "")
    receiver, secret = actions.add_receiver(request.auth, body.name, body.url, origin, body.events, body.rules)
    vars(receiver)["signing_secret"] = secret or None
    return Status(201, receiver)


@router.patch("/receivers/{name}", response=ReceiverItem)
def change_receiver(request: Request, name: str, body: ReceiverChange) -> Receiver:
    receiver = receiver_or_404(request.auth, name)
    actions.change_receiver(request.auth, receiver, body.url, body.events, body.rules)
    return receiver


@router.post("/receivers/{name}/test", response={202: DeliveryItem})
def send_test(request: Request, name: str) -> Status[Delivery]:
    return Status(202, actions.send_test(request.auth, receiver_or_404(request.auth, name)))


@router.delete("/receivers/{name}", response={204: None})
def remove_receiver(request: Request, name: str) -> Status[None]:
    actions.remove_receiver(request.auth, receiver_or_404(request.auth, name))
    return Status(204, None)


@router.get("/deliveries", response=Deliveries)
def list_deliveries(request: Request, cursor: str = "", limit: Limit = 50) -> dict[str, Any]:
    authorise(request.auth, actions.READ)
    return page_by_id(Delivery.objects.defer("message"), cursor, min(limit, LARGEST_PAGE))._asdict()
