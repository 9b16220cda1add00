"""Starts the processes of `tasklens up`, `web` and `gateway`."""

import importlib
import logging
import os
import socket
from collections.abc import Callable
from functools import partial

lazy from django.conf import settings
lazy from django.db import OperationalError

from dashboard.cli.setup import importing, prepare_database, with_django
from dashboard.processes import listening
from dashboard.processes.lifecycle import Lifecycle
from dashboard.processes.supervisor import Service, supervise
from tasks_bridge.common.node import Part, node
lazy from dashboard.demo.launcher import demo
lazy from dashboard.processes import parts
lazy from dashboard.processes.greeting import greeter
lazy from tasks_bridge.gateway import directory_copy
lazy from tasks_bridge.storage.transactions import disconnect

# Where processes can't fork, each imports this module before Django is set up. So what needs Django is imported lazily.
logger = logging.getLogger(__name__)


def run_everything(host: str, port: int) -> None:
    listener = listening.listen(host, port, at_once=True)
    prepare_database(migrate=True)
    services = _one_for_each(*Part, is_whole=True)
    if settings.DEMO:
        services.append(Service("demo", partial(_run_demo, listening.local_url(listener))))
    # Making the link imports every route.
    with importing():
        greet = greeter(listener)
    _supervise(services, listener, greet, all_die_with_us=True)


def run_web(host: str, port: int, workers: int) -> None:
    listener = listening.listen(host, port, at_once=False)
    has_database = _prepare_shared_database()
    with importing():
        greet = greeter(listener, has_database=has_database)
    service = Service("web", partial(_run_parts, tuple(Part), False), listens=True)
    if workers == 1:
        service.run(Lifecycle(greet), listener)
    else:
        _supervise([service] * workers, listener, greet, all_die_with_us=False)


def run_gateway(host: str, port: int) -> None:
    listener = listening.listen(host, port, at_once=False)
    _prepare_shared_database()
    greet = partial(logger.info, "The gateway is running at: %s", listening.local_url(listener))
    _supervise(_one_for_each(Part.GATEWAY, Part.RECORDER, is_whole=False), listener, greet, all_die_with_us=False)


def _prepare_shared_database() -> bool:
    """Returns False if the database is away, but the gateway can start without it."""
    try:
        prepare_database()
    except OperationalError as error:
        if directory_copy.load() is None:
            raise
        logger.warning("Starting without the database, with the servers and keys last known: %s", error)
        return False
    return True


def _one_for_each(*parts: Part, is_whole: bool) -> list[Service]:
    """Gives each part a process of its own. On Windows they share one, because it can't pass connections this way."""
    if os.name != "posix":
        return [Service("web", partial(_run_parts, parts, is_whole), listens=True)]
    node.split(*parts)
    return [
        Service(part, partial(_run_parts, (part,), is_whole), part is Part.GATEWAY, stops_last=part is Part.RECORDER)
        for part in parts
    ]


def _supervise(
    services: list[Service], listener: socket.socket, greet: Callable[[], None], *, all_die_with_us: bool
) -> None:
    # What is imported before the fork is in memory only once.
    with importing():
        importlib.import_module("dashboard.processes.parts")
        disconnect()
    supervise(services, listener, greet, all_die_with_us=all_die_with_us)


@with_django
def _run_parts(which: tuple[Part, ...], is_whole: bool, lifecycle: Lifecycle, listener: socket.socket | None) -> None:
    parts.run(which, lifecycle, listener, is_whole=is_whole)


@with_django
def _run_demo(gateway_url: str, lifecycle: Lifecycle, listener: None) -> None:
    with demo(gateway_url):
        lifecycle.wait()
