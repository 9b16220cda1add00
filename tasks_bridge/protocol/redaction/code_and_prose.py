"""Tells an unquoted secret from the variable, call, type or sentence that may stand in the same place."""

import re
from typing import NamedTuple

from tasks_bridge.protocol.redaction import names, values
from tasks_bridge.protocol.redaction.names import Certainty

_KEYWORD = re.compile(r"await|new|not|lambda|function|yield|self|this|typeof|async|func|[(\[{]+(?:[\"'].*|\d+)?")
_EXPRESSION = re.compile(
    r"[(\[{*&!~-]*(?P<head>(?:[A-Za-z_$][\w$]*(?:\.|->|::|\?\.))*[A-Za-z_$]\w*)(?:(?P<bracket>[(\[<])(?P<inside>.*))?"
)
_ARGUMENTS = re.compile(
    r"""|[bfr]?["'`].*|[({\[*&]*[A-Za-z_][A-Za-z_.]*\d{0,3}(?:[(\[,=].*|[)\]]+(?:[.(\[,].*)?)?|[({\[]+(?:["'].*)?"""
)
_FUNCTION_NAME = re.compile(r"[a-z_]{2}[a-z_\d]*(?:[._][A-Za-z_][A-Za-z_]+\d{0,3})+")
_VARIABLE = re.compile(r"[a-z_]+(?:\.[a-z_]+)*")
_OBJECTS = ("self.", "this.", "process.env.", "os.environ", "var.", "settings.")
_STATEMENT_START = re.compile(r"(?:^|\n)[ \t]+[\w.]*$|\b(?:const|let|var|val|String|string) $|, $")
_WORD_BEFORE = re.compile(r"(?:[A-Za-z] |\()$")
_CLOSERS = {"(": ")", "[": "]", "<": ">"}


class Assignment(NamedTuple):
    """The pieces of a line, in their order."""

    before: str
    name: str
    link: str
    value: str
    after: str


def is_code(line: Assignment, certainty: Certainty) -> bool:
    if values.is_ordinary_word(line.value) or _KEYWORD.fullmatch(line.value):
        return True
    if not (expression := _EXPRESSION.fullmatch(line.value)):
        return False
    if expression["bracket"]:
        return _is_call(line, expression["head"], expression["bracket"], expression["inside"])
    return expression["head"].startswith(_OBJECTS) or _is_variable(line, certainty)


def _is_call(line: Assignment, head: str, bracket: str, inside: str) -> bool:
    """A generated password may have a bracket in it, but it doesn't close it around something like arguments."""
    if head.startswith(_OBJECTS):
        return True
    is_closed = _CLOSERS[bracket] in inside + line.after or not (inside or line.after)
    has_arguments = bool(_ARGUMENTS.fullmatch(inside))
    if not is_closed or (line.name.isupper() and line.link == "=" and not re.search("[\"']", inside)):
        return False
    return bool(_FUNCTION_NAME.fullmatch(head)) or (
        has_arguments and ("." in head or not values.looks_like_password(head))
    )


def _is_variable(line: Assignment, certainty: Certainty) -> bool:
    before, name, link, value, after = line
    is_argument = after[:1] in (",", ")", "]", "}")
    is_statement = " =" in link and bool(_STATEMENT_START.search(before) or name.startswith(_OBJECTS) or after == ";")
    if "=" in link and _VARIABLE.fullmatch(value):
        is_passed_on = value.rpartition(".")[2] == name and name.islower() and before.endswith((" ", "("))
        if (
            is_passed_on
            or name.startswith(_OBJECTS)
            or link.endswith("] = ")
            or after.startswith((" or ", " if ", " = "))
        ):
            return True
    if "." in value and "=" in link and value[0].islower() and names.is_secret_name(value.rpartition(".")[2]):
        return is_argument or is_statement or before.endswith(" ")
    if values.looks_random(value) or any(map(str.isdigit, value)):
        return False
    if certainty < Certainty.CERTAIN:
        return is_argument or " =" in link
    # A configuration file has `password = two_words` too, so it takes the layout of code as well.
    return (is_argument or is_statement) and (bool(names.certainty_of(value)) or "." in value or "_" in value)


def is_prose(line: Assignment, certainty: Certainty) -> bool:
    before, name, link, value, after = line
    if "=" in link or link.isspace() or "=" in after[:20] or after[:1] not in ("", " ", ",", "."):
        return False
    if names.certainty_of(name) < Certainty.CERTAIN and _WORD_BEFORE.search(before) and " " in value:
        # This is as in "Failed to refresh token: connection refused".
        return value.replace(" ", "").isalpha() or values.is_sentence(value + after)
    if values.looks_like_password(value) or not values.is_sentence(sentence := value + after):
        return False
    if certainty < Certainty.CERTAIN:
        return True
    # A passphrase may be a sentence too, but it doesn't read like a description or an error.
    first = sentence.split()[0]
    return (
        values.is_small_word(first) or first.istitle() or sentence.endswith(".") or bool(names.certainty_of(sentence))
    )
