"""Where a value that is written in text starts and ends. Each function looks no further than `limit`."""

import re
from typing import NamedTuple

from tasks_bridge.protocol.redaction import values


class Literal(NamedTuple):
    # Without its quotes.
    start: int
    end: int
    is_quoted: bool = False


# A prefix, a function that only converts or hashes, or a YAML anchor may come first. Inside a JSON string, quotes
# have backslashes before them.
_OPENING_QUOTE = re.compile(
    r"""(?:[bBrRuUfN@]|(?i:secret\w*|string::from|\[\]byte|md5|sha\d*|crypt|password)?\(\s*|&\w+ )?"""
    r"""("{3}|'{3}|\\*["'`])"""
)
_QUOTED = {
    '"': re.compile(r'(?:[^"\\\n]|\\.)*+'),
    "'": re.compile(r"(?:[^'\\\n]|\\.|'')*+"),
}
_BRACED = re.compile(r"""\{((?:[^{}\n]|\}\})++)\}(?=[;\s"']|$)""")
_OBJECT = re.compile(r"""^\s|: |["']:|\w\(""")
# An unquoted value ends at a space, at the next pair of a query or a connection string, or where its own string does.
_UNQUOTED = re.compile(
    r"""(?:(?![&;,|][\w.\[\]%-]++(?: \w++){0,2}[=:]|\\[nr"]|</|["'`](?:[\s,;:.)\]}>/]|$)|… \[cut)\S)*+"""
)
_REST_OF_LINE = re.compile(r"""(?:(?!\\[nr"]|["'](?:[\s,;)\]}]|$)| #|… \[cut)[^\r\n])*+""")
_WHOLE_LINE = re.compile(r"(?:(?!\\[nr]|… \[cut)[^\r\n])*+")
_REST_OF_ELEMENT = re.compile(r"(?:(?!\]\]>)[^<])*+")


def quoted(text: str, start: int, limit: int) -> Literal | None:
    if not (opening := _OPENING_QUOTE.match(text, start, limit)):
        return None
    quote, start = opening[1], opening.end()
    if quote in _QUOTED:
        return Literal(start, start + len(_matched(_QUOTED[quote], text, start, limit)), True)
    end = text.find(quote, start, limit)
    return Literal(start, end if end >= 0 else rest_of_line(text, start, limit).end, True)


def braced(text: str, start: int, limit: int) -> Literal | None:
    """ODBC puts a password in braces. Code has objects there."""
    match = _BRACED.match(text, start, limit)
    return Literal(*match.span(1), True) if match and not _OBJECT.search(match[1]) else None


def unquoted(text: str, start: int, limit: int) -> Literal:
    """It leaves out a scheme such as `Bearer`, and the punctuation that follows."""
    if scheme := values.SCHEME.match(text, start, limit):
        start = scheme.end()
    return Literal(start, start + len(_matched(_UNQUOTED, text, start, limit).rstrip(",;:)]}.>`")))


def rest_of_line(text: str, start: int, limit: int, *, is_in_string: bool = True) -> Literal:
    """Inside a string, a closing quote ends the line too."""
    rest = _matched(_REST_OF_LINE if is_in_string else _WHOLE_LINE, text, start, limit)
    return Literal(start, start + len(rest.rstrip()))


def block(text: str, start: int, limit: int, indent: str) -> Literal:
    """A YAML block goes on for as long as its lines are indented."""
    lines = re.compile(rf"[^\r\n]*+(?:\r?\n{indent}[^\r\n]*+)*+")
    return Literal(start, start + len(_matched(lines, text, start, limit)), True)


def rest_of_element(text: str, start: int, limit: int) -> Literal:
    return Literal(start, start + len(_matched(_REST_OF_ELEMENT, text, start, limit).rstrip()), True)


def _matched(expression: re.Pattern[str], text: str, start: int, limit: int) -> str:
    return match[0] if (match := expression.match(text, start, limit)) else ""
