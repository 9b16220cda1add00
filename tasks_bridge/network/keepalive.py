"""TCP keepalive, without which a NAT or firewall forgets a connection whose call is quiet for some minutes."""

import socket

# macOS has another name for the first. The probes give up only after ten minutes, so a short break cuts no call.
_SETTINGS = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 20}
_OPTIONS = [(getattr(socket, name), value) for name, value in _SETTINGS.items() if hasattr(socket, name)]


def keep_alive(connection: socket.socket) -> socket.socket:
    """A listening socket passes this on to the connections that it accepts."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _OPTIONS:
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection
