"""Sends a spool to Tasklens, and takes its requests, over a WebSocket that is opened again whenever it breaks."""

import contextlib
import random
import sqlite3
import ssl
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote

import msgspec
from websockets.exceptions import (
    ConnectionClosed,
    InvalidProxy,
    InvalidProxyStatus,
    InvalidStatus,
    InvalidURI,
    SecurityError,
    WebSocketException,
)
from websockets.sync.client import ClientConnection, connect

from tasks_bridge import limits
from tasks_bridge.capture.journal import Batch, drain
from tasks_bridge.capture.reporting import wire
from tasks_bridge.capture.reporting.spool import Spool
from tasks_bridge.common.threads import start_thread
from tasks_bridge.network.settings import proxy_for_socket

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
# A sidecar carries many agents' calls, and large batches cost Tasklens far less.
_BETWEEN_REPORTS = 0.1


class Uplink:
    def __init__(
        self,
        url: str,
        key: str,
        server: str,
        on_message: Callable[[wire.Request | wire.Settings], None],
        warn: Callable[[str], None],
        *,
        is_sidecar: bool = False,
    ) -> None:
        self._url = f"ws{url.removeprefix('http').rstrip('/')}{wire.PREFIX}{quote(server, '')}"
        self._key, self._on_message, self._warn = key, on_message, warn
        self._destination, self._is_sidecar = (url, key, server), is_sidecar
        self._socket: ClientConnection | None = None
        self._recorded, self._known = False, wire.Recorded(0, 0)
        self.is_refused = False
        # This is set once the spool has all that it will ever have.
        self.is_complete = False
        # The first event is set once a connection has worked, and the second whenever one has failed.
        self.has_connected, self.has_failed = threading.Event(), threading.Event()

    def reply(self, reply: wire.Reply) -> None:
        with contextlib.suppress(OSError, WebSocketException):
            if socket := self._socket:
                socket.send(wire.pack(reply))

    def run(self, spool: Spool) -> None:
        """Returns once all of a complete spool is recorded."""
        pause = _FIRST_PAUSE
        while not self._attempt(spool):
            self.has_failed.set()
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def send_left_behind(self, spool: Spool) -> bool:
        """Tries once to send the spool of a process that has gone, over a socket of its own that takes no requests."""
        uplink = Uplink(*self._destination, lambda message: None, lambda message: None, is_sidecar=self._is_sidecar)
        uplink.is_complete = True
        return uplink._attempt(spool)

    def _attempt(self, spool: Spool) -> bool:
        headers = {
            "Tasklens-Key": self._key,
            "Tasklens-Process": spool.process,
            "Tasklens-Server": str(self._known.server),
            wire.TAKES_SETTINGS: "1",
            **({wire.IS_SIDECAR: "1"} if self._is_sidecar else {}),
        }
        try:
            proxy = proxy_for_socket(self._url)
            with connect(
                self._url, additional_headers=headers, max_size=2 * limits.REQUEST_BODY, proxy=proxy
            ) as socket:
                self._socket = socket
                self._send_all(socket, spool)
                return True
        except ssl.SSLCertVerificationError as error:
            why = error.verify_message.rstrip(".")
            self._warn(f"Tasklens's certificate can't be verified: {why}. SSL_CERT_FILE names a private authority.")
        except InvalidProxy, ImportError:
            self._warn("The proxy for TASKLENS_URL must look like http://proxy.example.com:3128.")
        except InvalidProxyStatus as error:
            self._warn(f"The proxy refused the connection to TASKLENS_URL: HTTP {error.response.status_code}.")
        except InvalidURI, ValueError:
            self._warn("TASKLENS_URL or TASKLENS_KEY is malformed. The URL looks like http://127.0.0.1:8000.")
        except SecurityError:
            self._warn("TASKLENS_URL redirects. Give the address that it leads to.")
        except InvalidStatus as error:
            if (status := error.response.status_code) < 500:
                self._warn(f"TASKLENS_URL answers HTTP {status}. It must be Tasklens's own address, with no path.")
        except ConnectionClosed as error:
            if error.rcvd and error.rcvd.code == wire.REFUSED:
                self.is_refused = True
                self._warn(error.rcvd.reason)
        except OSError, WebSocketException, sqlite3.Error:
            pass
        return False

    def _send_all(self, socket: ClientConnection, spool: Spool) -> None:
        start_thread("uplink", partial(self._receive_messages, socket, spool))
        while True:
            batch = drain(spool, partial(self._report, socket, spool))
            self.has_failed.clear()
            self.has_connected.set()
            if self._is_sidecar and batch.entries and not batch.has_more:
                time.sleep(_BETWEEN_REPORTS)
            with spool.changed:
                if self.is_complete and spool.is_empty:
                    return
                spool.changed.wait_for(lambda: not spool.is_empty or not self._socket)

    def _report(self, socket: ClientConnection, spool: Spool, batch: Batch) -> None:
        """Returns once Tasklens has recorded the batch."""
        self._recorded, entries = False, [(entry.id, entry.body) for entry in batch.entries]
        run = batch.entries[0].run if self._is_sidecar and entries else ""
        # On a closed socket, `send` and `recv` raise with the reason.
        socket.send(wire.pack(wire.Report(datetime.now(UTC), entries, is_all=not batch.has_more, run=run)))
        with spool.changed:
            spool.changed.wait_for(lambda: self._recorded or not self._socket)
        if not self._recorded:
            socket.recv(0)
            raise ConnectionResetError

    def _receive_messages(self, socket: ClientConnection, spool: Spool) -> None:
        with contextlib.suppress(OSError, WebSocketException, msgspec.DecodeError):
            while True:
                message = wire.from_tasklens(socket.recv(decode=False))
                if not isinstance(message, wire.Recorded):
                    self._on_message(message)
                    continue
                with spool.changed:
                    self._recorded, self._known, self.is_refused = True, message, False
                    spool.belongs_to(message.agent)
                    spool.changed.notify_all()
        socket.close()
        with spool.changed:
            self._socket = None if self._socket is socket else self._socket
            spool.changed.notify_all()
