"""Keeps several web processes on one socket. uvicorn's supervisor can't run our Server."""

import logging
import multiprocessing
import signal
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import click

from dashboard.processes.listening import begin_no_more_handshakes

logger = logging.getLogger(__name__)

Serve = Callable[[socket.socket, Connection], None]


def _spawn(serve: Serve, listener: socket.socket) -> tuple[BaseProcess, Connection]:
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("spawn").Process(target=serve, args=(listener, writer))
    with writer:
        child.start()
    return child, reader


def supervise(count: int, serve: Serve, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """`serve` sends anything on its connection once it is ready. A process that dies is replaced."""
    stopping = threading.Event()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: stopping.set())
    children = dict(_spawn(serve, listener) for _ in range(count))
    try:
        for reader in children.values():
            reader.recv()
        on_ready()
        while not stopping.is_set():
            ended = wait([child.sentinel for child in children], timeout=0.1)
            for child in [child for child in children if child.sentinel in ended]:
                # The pause spares the machine from a process that can't start.
                if not stopping.wait(0.5):
                    logger.error("Web process %s ended with code %s, and is replaced", child.pid, child.exitcode)
                    children.pop(child).close()
                    children.update([_spawn(serve, listener)])
    except EOFError:
        if not stopping.is_set():
            raise click.ClickException("A web process couldn't start. Its reason is above.") from None
    finally:
        begin_no_more_handshakes(listener)
        # While anybody holds the socket, new connections wait in vain instead of going to another node.
        listener.close()
        for child in children:
            child.terminate()
        for child in children:
            child.join()
