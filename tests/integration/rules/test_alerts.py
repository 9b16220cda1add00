import asyncio
import email
import email.policy
import json
import signal
from datetime import timedelta

import pytest
import requests
from aiohttp import web
from aiosmtpd.controller import Controller
from django.conf import settings
from django.db import OperationalError
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from dashboard.accounts.actors import COMMAND_LINE
from tasks_bridge.actions import receivers
from tasks_bridge.actions.authorisation import Refused
from tasks_bridge.alerts import messages, monitor, outbox, senders
from tasks_bridge.alerts.messages import Item, Message
from tasks_bridge.models import Delivery, Receiver, Server
from tests.support.agent import NEW
from tests.support.cluster import await_calm
from tests.support.processes import eventually, free_port
from tests.support.story import Story
from tests.support.users import new_user

ORIGIN = "https://tasklens.test"
HOSTILE = "@everyone <!channel> <@U1> [x](http://evil.test) &lt;!here&gt;\r\nBcc: thief@evil.test"


def message(text=HOSTILE, kind="rule.matched"):
    return Message(kind, text, timezone.now(), "/rules/1", [Item(text, text, timezone.now(), "/tasks/7")], 12)


def is_harmless(sent):
    return not any(part in sent for part in ("@everyone", "<!", "<@", "](", "http://evil", "&lt;!", "\nBcc"))


@given(st.lists(st.text() | st.sampled_from(HOSTILE.split(" "))).map("".join))
def test_a_servers_text_becomes_one_plain_line(text):
    line = messages.inert(text)
    assert line.isprintable() and not set(line) & set("@<>[]`&") and len(line) <= 301


@pytest.fixture
def intercepted(inbox, monkeypatch):
    """Whatever apprise sends goes to the inbox, and never to the service."""
    real = requests.Session.request
    monkeypatch.setattr(
        requests.Session, "request", lambda self, method, url, **more: real(self, method, inbox.url, **more)
    )
    return inbox


@pytest.mark.one_store
def test_good_news_resolves_its_own_pagerduty_incident(intercepted):
    items = [Item(f"Server {name}", "", None, f"/servers/{name}") for name in "ab"]
    for kind, about in (("server.down", items), ("server.back", items[1:])):
        assert senders.send("pagerduty://a@b", "", "", Message(kind, "", timezone.now(), "", about, 2), ORIGIN) == ""
    sent = [(each.message["event_action"], each.message["dedup_key"][-1]) for each in intercepted.accepted]
    assert sent == [("trigger", "a"), ("trigger", "b"), ("resolve", "b")]


@pytest.mark.one_store
@pytest.mark.parametrize("service", ["Slack", "Pager Duty", "Discord", "Mattermost"])
def test_a_hosted_service_gets_the_link_and_no_mention(service, inbox, intercepted):
    url = {
        "Slack": "https://hooks.slack.com/services/T000/B000/XXXXXXXX",
        "Pager Duty": "pagerduty://integration@key",
        "Discord": f"discord://{'1' * 18}/{'a' * 64}",
        "Mattermost": f"mmost://127.0.0.1:{inbox.server.port}/token",
    }[service]
    assert (senders.service_of(url), senders.send(url, "", "", message(), ORIGIN)) == (service, "")
    (sent,) = (json.dumps(received.message, ensure_ascii=False) for received in inbox.accepted)
    assert (f"{ORIGIN}/tasks/7" in sent, "And 11 more" in sent, is_harmless(sent)) == (True, True, True), sent


@pytest.mark.one_store
def test_an_email_gets_no_header_from_a_server():
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 OK"

    (smtp := Controller(mailbox := Mailbox(), "127.0.0.1", free_port())).start()
    try:
        url = f"mailto://127.0.0.1:{smtp.port}?from=tasklens@example.com&to=ops@example.com"
        assert senders.send(url, "", "", message(), ORIGIN) == ""
    finally:
        smtp.stop()
    mail = email.message_from_bytes(mailbox[0].content, policy=email.policy.default)
    assert (mailbox[0].rcpt_tos, mail["Bcc"]) == (["ops@example.com"], None)
    assert f"{ORIGIN}/tasks/7" in mail.get_body(["plain"]).get_content()


@pytest.mark.one_store
def test_apprise_follows_no_redirect_and_its_complaint_holds_no_secret(inbox, scripted):
    moved = scripted()
    moved.on["POST"] = lambda *_: web.Response(status=307, headers={"Location": inbox.url})
    problem = senders.send(f"json://user:hunter22@127.0.0.1:{moved.port}/secret-path", "", "", message(), ORIGIN)
    assert ("307" in problem, "secret-path" in problem, "hunter22" in problem, inbox.accepted) == (
        True,
        False,
        False,
        [],
    )


@pytest.mark.one_store
def test_apprise_is_held_to_the_address_rule(monkeypatch, inbox):
    def refuse(address, **_):
        raise senders.http.AddressRefused(13, f"{address} is refused")

    monkeypatch.setattr(senders.http, "check_address", refuse)
    for url, secret in ((f"json://127.0.0.1:{inbox.server.port}", ""), (inbox.url, senders.new_signing_secret())):
        assert senders.send(url, secret, "", message(), ORIGIN) == "127.0.0.1 is refused."
    assert inbox.server.received == []


@pytest.mark.one_store
@pytest.mark.parametrize(
    "url", ["", "ops@example.com", "slack://short", "macosx://", "http://", "http://a:port/", "a\nb"]
)
def test_a_url_that_cannot_work_is_refused(db, url):
    with pytest.raises(Refused) as raised:
        receivers.add_receiver(COMMAND_LINE, "x", url, ORIGIN, ["rule"])
    assert raised.value.field == "url"


def test_messages_wait_in_order_and_one_that_is_refused_holds_up_no_other_for_long(db, monkeypatch):
    receiver, sent, answers = Receiver.objects.create(name="r", topics=["rule"]), [], {"down": "It answered HTTP 503."}
    monkeypatch.setattr(outbox, "reconnect", lambda: None)
    monkeypatch.setattr(outbox, "attempt", lambda _, key, m: answers.get(m.title) or sent.append(m.title) or "")

    def pause_after_a_round():
        receiver.refresh_from_db()
        outbox._deliver(receiver)
        receiver.refresh_from_db()
        return max(round((receiver.retry_at - timezone.now()).total_seconds()), 0)

    for title in ("down", "back", "bad", "bad", "last"):
        outbox.announce(message(title))
    assert ([pause_after_a_round() for _ in range(4)], sent) == ([5, 10, 20, 40], [])
    answers = {"bad": "It answered HTTP 400."}
    assert [pause_after_a_round() for _ in range(4)] == [5, 10, 20, 40]
    pause_after_a_round()
    assert (sent, receiver.failures, Delivery.objects.filter(state="failed").count()) == (
        ["down", "back", "last"],
        0,
        2,
    )


def test_servers_that_go_down_together_are_announced_once_after_a_grace_and_again_when_back(story, monkeypatch):
    Story("ledger", "other"), Receiver.objects.create(name="r", topics=["server"])
    monkeypatch.setattr(outbox, "deliver_due", lambda *_: None)
    now, processes = timezone.now(), [monitor.Monitor() for _ in range(2)]

    def titles_at(seconds):
        for process in processes:
            process.check(now + timedelta(seconds=seconds))
        return list(Delivery.objects.order_by("pk").values_list("title", flat=True))

    Server.objects.update(problem="HTTP 500: can't store private", problem_since=now, failed_at=now)
    assert titles_at(60) == []
    Server.objects.update(failed_at=now + settings.ALERT_GRACE)
    assert titles_at(61) == titles_at(90) == ["2 servers are down"]
    assert {item.why for item in messages.decode(Delivery.objects.get().message).items} == {"HTTP 500."}
    Server.objects.filter(name="ledger").update(problem="", problem_since=None)
    assert titles_at(100) == titles_at(110) == ["2 servers are down", "Server ledger is back"]


def test_a_database_that_refuses_is_reported_once(transactional_db, monkeypatch, settings):
    Receiver.objects.create(name="r", topics=["tasklens"])
    sent, refusals, check = [], [], monitor.Monitor.check
    first_check = iter([check])

    def refuse(*_):
        refusals.append(1)
        raise OperationalError

    settings.ALERT_GRACE = timedelta(seconds=0.5)
    monkeypatch.setattr(monitor, "EVERY", 0.05)
    monkeypatch.setattr(monitor.Monitor, "check", lambda *arguments: next(first_check, refuse)(*arguments))
    monkeypatch.setattr(outbox, "attempt", lambda _, key, message: sent.append(message.items[0].why))
    with monitor.watching(reports_database=True):
        refused = eventually(lambda: sent and len(refusals))
        eventually(lambda: len(refusals) > refused + 5)
    assert ["can't use its database" in why for why in sent] == [True]


@pytest.mark.long
def test_a_signed_alert_arrives_after_a_crash_and_a_dead_receiver_delays_nothing(start_tasklens, scripted, inbox):
    lens, server, hanging = start_tasklens(restarts=True), scripted(NEW), scripted()
    hanging.on["POST"] = lambda *_: asyncio.sleep(60)
    lens.post("/receivers", name="dead", url=hanging.url)
    secret = lens.post("/receivers", name="hook", url=inbox.url)["signing_secret"]
    for name in ("dead", "hook"):
        lens.post(f"/receivers/{name}/test")
    inbox.wait_for("test", timeout=senders.TIMEOUT - 5)

    inbox.status, name = 503, lens.add_server(server.url, silent_after=0.5)
    lens.post("/rules", name="stuck", q="attention:silent", action="notify", mode="live")
    task = lens.task(name, lens.agent(name, NEW).start(HOSTILE, {"card": "4111-private"}))

    def newest():
        return next(each for each in lens.get("/deliveries")["items"] if each["receiver"] == "hook")

    eventually(lambda: newest()["problem"] == "It answered HTTP 503.", 40)
    lens.process.stop(signal.SIGKILL)
    inbox.status = 200
    lens.start()
    inbox.wait_for("rule.matched")
    refused, received = inbox.server.received[1], inbox.accepted[-1]
    alert = Webhook(secret).verify(received.body, received.headers)
    assert refused.headers["webhook-id"] == received.headers["webhook-id"]
    assert [item["url"] for item in alert["data"]["items"]] == [f"{lens.url}/tasks/{task['id']}"]
    assert "No change for" in alert["text"] and is_harmless(alert["text"]) and "private" not in str(alert)
    eventually(lambda: newest()["state"] == "sent")

    browser = new_user(lens, role="admin")[1]
    shown = [browser.get(path).text for path in ("/alerts", "/receivers/hook/edit", "/audit")]
    stored = [lens.sql(f"SELECT * FROM tasks_bridge_{table}") for table in ("receiver", "delivery", "auditentry")]
    everything = str([shown, stored, lens.get("/receivers"), lens.process.log.read_text()])
    assert ("path-that-is-secret" in everything, secret in everything) == (False, False)


@pytest.mark.one_store
@pytest.mark.long
def test_tasklens_reports_its_own_trouble_without_redis_and_without_its_database(cluster, inbox):
    node = cluster.add_node()
    node.post("/receivers", name="hook", url=inbox.url, events=["tasklens"])
    cluster.redis.stop()
    (alert,) = inbox.wait_for("tasklens.behind")
    assert "no worker is running" in alert["text"]
    cluster.redis.start()
    cluster.add("worker"), cluster.add("beat")
    await_calm(node)
    inbox.wait_for("tasklens.caught_up")
    eventually(lambda: {each["state"] for each in node.get("/deliveries")["items"]} == {"sent"})
    cluster.postgres.signal_all(signal.SIGSTOP)
    eventually(lambda: "can't use its database" in inbox.of_type("tasklens.behind")[-1]["text"], 60)
    cluster.postgres.signal_all(signal.SIGCONT)
    eventually(lambda: len(inbox.of_type("tasklens.caught_up")) == 2, 40)
    assert len(inbox.accepted) == 4
