"""Turns on TCP keepalive, without which a NAT or firewall forgets a connection that is quiet for some minutes."""

import socket

# macOS calls TCP_KEEPIDLE TCP_KEEPALIVE. The probes give up only after ten minutes, so a short break cuts no call.
_SETTINGS = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 20}
_OPTIONS = [(getattr(socket, name), value) for name, value in _SETTINGS.items() if hasattr(socket, name)]


def keep_alive(connection: socket.socket) -> socket.socket:
    """Turns keepalive on. A listening socket passes the setting on to the connections that it accepts."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _OPTIONS:
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection
