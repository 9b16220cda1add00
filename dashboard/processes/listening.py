"""The socket that the web processes share."""

import ctypes
import ipaddress
import os
import socket
import struct
import sys

import click

from tasks_bridge.network.keepalive import keep_alive

BACKLOG = 4096
_SO_ATTACH_FILTER = 26
# Classic BPF: load the TCP flags, keep SYN and ACK, drop the packet if that leaves only SYN, and otherwise pass it.
_DROP_SYN = ((0x30, 0, 0, 13), (0x54, 0, 0, 0x12), (0x15, 0, 1, 0x02), (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF))


def listen(host: str, port: int, *, at_once: bool) -> socket.socket:
    """Unless `at_once`, callers are refused until we serve, and so go to another node instead of waiting."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if at_once:
            return keep_alive(socket.create_server((host, port), family=family, backlog=BACKLOG))
        bound = keep_alive(socket.socket(family))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        bound.bind((host, port))
        return bound
    except OSError as error:
        why = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such host"
        raise click.ClickException(
            f"Can't listen on {host} port {port}: {why}. Try another --port or --host."
        ) from None


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"


def begin_no_more_handshakes(listener: socket.socket) -> None:
    """Closing a listener resets whatever it hasn't accepted, and an agent can't tell that its call never arrived.

    After this, a new caller gets no answer. Its next try, a second later, is refused, which is safe to act on.
    """
    if sys.platform == "linux":
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _DROP_SYN))
        where = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(program))
        listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
