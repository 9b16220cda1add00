from django import forms
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from dashboard.accounts.actors import actor_of
from dashboard.live.regions import Fragments, Region, live, render_page
from dashboard.lookups import agent_or_404
from dashboard.pages.forms import dialog, done, posted
from dashboard.public import client_configuration
from tasks_bridge.actions import agents as actions
from tasks_bridge.models import Agent, Server, Tally


class AgentForm(forms.Form):
    name = forms.CharField(
        help_text="Its tasks are shown under this name.", widget=forms.TextInput({"placeholder": "support-bot"})
    )


def _agents(why_not: str) -> Fragments:
    totals = dict(Tally.objects.values_list("agent").annotate(Sum("count")))
    live_tasks = dict(Tally.objects.filter(outcome="").values_list("agent").annotate(Sum("count")))
    agents = sorted(Agent.objects.all(), key=lambda agent: agent.revoked_at is not None)
    rows = [(agent, live_tasks.get(agent.pk, 0), totals.get(agent.pk, 0)) for agent in agents]
    return {"agents": render_to_string("agents/table.html", {"agents": rows, "why_not": why_not})}


@live(lambda viewer: [Region(_agents, (viewer.actor.why_not_administer,), gap=0.5)])
def agent_list(request: HttpRequest) -> HttpResponse:
    return render_page(request, "agents/list.html", {})


def _show_key(request: HttpRequest, name: str, key: str) -> HttpResponse:
    servers = list(Server.objects.current().values_list("name", flat=True))
    return render(
        request, "dialogs/agent_key.html", {"name": name, "key": key, **client_configuration(request, servers, key)}
    )


def add(request: HttpRequest) -> HttpResponse:
    def perform(data: dict[str, str]) -> HttpResponse:
        agent, key = actions.add_agent(actor_of(request), data["name"])
        return _show_key(request, agent.name, key)

    return dialog(request, "form", AgentForm(posted(request)), perform, title="Add an agent", verb="Create key")


def replace_key(request: HttpRequest, name: str) -> HttpResponse:
    agent = agent_or_404(name)
    return dialog(
        request,
        "confirm",
        forms.Form(posted(request)),
        lambda _: _show_key(request, name, actions.replace_key(actor_of(request), agent)),
        title=f"Replace the key of {name}?",
        verb="Replace key",
        words="The present key stops working at once.",
    )


def revoke(request: HttpRequest, name: str) -> HttpResponse:
    agent = agent_or_404(name)

    def perform(_: object) -> HttpResponse:
        actions.revoke_agent(actor_of(request), agent)
        return done(f"The key of {name} is revoked.")

    words = "Its calls are refused from now on, and its open streams are closed. Its tasks and history stay."
    return dialog(
        request, "confirm", forms.Form(posted(request)), perform, title=f"Revoke {name}?", verb="Revoke", words=words
    )
