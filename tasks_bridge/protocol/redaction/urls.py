"""Finds the password in a URL, though people rarely escape the `@`, `/`, `#` or `:` in one."""

import re
from collections.abc import Iterator

import re2

from tasks_bridge.protocol.redaction import values
from tasks_bridge.protocol.redaction.patterns import Span

_SCHEME_END = "://"
# JSON may escape each slash.
MARKER = r":\\*/\\*/"
# The second form is a URL that an earlier release cut short before it looked for passwords.
_WITH_USER = re2.compile(rb"""://[^\s"]*@|://[^\s/:@]*:[^\s/@]+\? \[cut by Tasklens""")
_WEB_SCHEMES = ("http://", "https://", "ws://", "wss://", "docker://", "oci://", "ssh://")
# The password runs to the last `@` that isn't in an option's value or at the start of a path's segment.
_DATABASE_ADDRESS = re.compile(r"(?P<password>(?:(?![?&;]\w++=|,\w+@|<br).)*)(?<!/)@")
_USER = re.compile(r"[^/?#:\[]*:")
_PORT = re.compile(r"(?:\d{1,5}|\$?\{\w*\}|\$\w+|%[sd]|port)(?:[/?#,;']|$)")
# A single word before a slash may be a part of the password, unless no more of a URL's start follows it.
_HOST_AND_PATH = re.compile(r"@(?:[\w-]++(?:\.[\w.-]++|:\d++)[:\d]*+[/?,;']|[\w-]++(?=[/?,;'])[^@=]*+(?:=|/@|$))")


def spans(text: str, ascii_text: bytes) -> Iterator[Span]:
    for match in _WITH_USER.finditer(ascii_text):
        start = match.start()
        # One run of text may hold several URLs, as a redirect's query or a list does.
        for part in text[start : match.end()].split(_SCHEME_END)[1:]:
            start += len(_SCHEME_END)
            if secret := _secret_in(part, is_web=text.endswith(_WEB_SCHEMES, 0, start)):
                yield start + secret[0], start + secret[1]
            start += len(part)


def _secret_in(rest: str, *, is_web: bool) -> Span | None:
    """`rest` follows the scheme. A web URL's path and query often have an `@`, and a database's rarely do."""
    if not (user := _USER.match(rest)):
        # A token often stands in the user's place.
        name, at, _ = rest.partition("@")
        return (0, len(name)) if at and "/" not in name and values.looks_random(name) else None
    if not is_web and (address := _DATABASE_ADDRESS.match(rest, user.end())) and address["password"]:
        return None if values.is_placeholder(address["password"]) else address.span("password")
    if _PORT.match(rest, user.end()):
        return None
    # The password ends at the last `@` before the path, and an `@` after that belongs to the path or the query.
    host = _HOST_AND_PATH.search(rest, user.end())
    end = host.start() if host else max(rest.rfind("@"), rest.rfind("… [cut"))
    password = rest[user.end() : max(end, 0)]
    if password in ("", "x-oauth-basic"):
        return (0, user.end() - 1) if end > 0 and values.looks_random(user[0][:-1]) else None
    return None if values.is_placeholder(password) else (user.end(), end)
