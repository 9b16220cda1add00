"""Finds the values that text gives to secrets' names, in code, configuration, headers, flags and sentences."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import re2

from tasks_bridge.protocol.redaction import literals, names, values
from tasks_bridge.protocol.redaction.code_and_prose import Assignment, is_code, is_prose
from tasks_bridge.protocol.redaction.literals import Literal
from tasks_bridge.protocol.redaction.names import Certainty
from tasks_bridge.protocol.redaction.patterns import Span
from tasks_bridge.protocol.redaction.values import JUDGED_LENGTH


class _Link(Enum):
    """What stands between a name and its value."""

    ELEMENT = auto()
    PAIR = auto()
    EQUALS = auto()
    COLON = auto()
    TYPED_IN = auto()
    ARGUMENT = auto()
    SPACE = auto()


_CLOSE = r"""(?:\\*["'`])?[\])]?\**"""
_TYPE = (
    r"(?:: *[\w\[\].&<>]++(?:(?: \| |, )[\w\[\].<>]++)* "
    r"| (?i:string|text|n?(?:var)?char2?)(?:\(\w+\))? |\[\d*\]| \{ get;[\w; ]*\})"
)
_LINKS = {
    # <password>x</password>, <entry name="password">x</entry>, and a property list's <key>…</key><string>x</string>
    _Link.ELEMENT: r"""(?:["']?(?: [\w:]+="[^"]*")*|</key>\s*<string)>\s*(?:<!\[CDATA\[)?(?=[^<]+(?:</|\]\]>))""",
    # A name and then a field called `value`, in YAML, JSON, XML, HTML or options. Also a multipart form's field, a
    # template parameter's default, and a page's accessibility tree.
    _Link.PAIR: r"""(?:\\*["']|</\w+>)?(?:[\s,;]|\\n)*(?:\w+="[^"]*"\s+)*"""
    r"""(?:\\*["']|<|--)?(?i:(?:parameter)?value|(?<=--)body)(?:\\*["'])?(?:\s*[:=>]| )\s*"""
    r"""|"\r?\n\r?\n(?=.*\r?\n--)|" \{[^{}]*?\bdefault *= *|"(?: \[[\w=]+\])+: """
    r"""|:(?:\r?\n +\w+: .*){0,5}?\r?\n +[Dd]efault: """,
    # password = x, ['password'] = x, 'password' => x and password: str = x
    _Link.EQUALS: rf"""{_CLOSE}{_TYPE}?[ \t]*(?:={{1,3}}>?|(?:[:?]|\|\||\?\?)=|<-|%3[Dd])[ \t]*(?:\n\s*(?=["']))?""",
    _Link.COLON: rf"""{_CLOSE}[ \t]*:(?![:/]\w|//)\**[ \t]*(?:[|>][+-]?\r?\n\s*|\r?\n\s*(?=["'][^"']))?""",
    # getByLabel('Password').fill('x')
    _Link.TYPED_IN: r"""[\]"']*(?: ?\})?\)\.(?:(?:fill|type|val|send_?[kK]eys)\(|value *=)\s*(?=["'`])""",
    # ('x-api-key', 'x') and setPassword('x')
    _Link.ARGUMENT: r"""(?:[\]\\"']*["']\s*,|\()\s*(?=\\*[bu]?["'`])""",
    # --password x, and "the password is x"
    _Link.SPACE: r"""["'`*]*(?: for \S+)?(?: (?:is|was|to|is now):?)?[ \t]+(?:[|-] +)?""",
}
_LINK = re.compile("|".join(f"(?P<{link.name}>{expression})" for link, expression in _LINKS.items()))
# A value some way after its name is in quotes, or follows a colon. A new clause or another name ends the search.
_FURTHER_ON = re.compile(
    r"""(?:["'`]|[:/](?=\s)\s*(?:- +)?)(?=(?P<value>[^\s"'`<>,;()\[\]{}=]{6,}=*)(?:["'`\s,;]|$))"""
    r"""|(?P<stop>[,;\n&]|\. |\w=|\w = )"""
)
_FURTHEST = 100

_WORDS_BEFORE = re.compile(r"(?:[A-Za-z]+ ){1,2}$")
_LAST_WORD = re.compile(r"([A-Za-z_]+)\W*$")
_CAPTION_TAG = re.compile(r"</$|<(?:label|a|t[hd]|span|button|h\d|option|p|div|li|legend|section|code) [^<>]*$")
_SETTER = re.compile(r"(?i)(?:fill|type|put|define|set\w*)\(\s*[^\s(),]*$")
_DIRECTIVE_START = re.compile(r"(?:^|\n)[ \t]*$|\b(?:ENV|ARG|[Ss]et\w*|SET|login \S+) $")
_DESCRIBING_WORD = re.compile(
    r"[\w-]+(?:ed|ing|ly|ble|ive|ent|en)|weak|strong|correct|secure|safe|long|short|blank|too"
)
_BLOCK_START = re.compile(r"[|>][+-]?\r?\n([ \t]+)$")
_PLAIN_WORDS = re.compile(r"[^\W\d_]+(?: [^\W_]+)+[!?]?")
_WHOLE_LINE_HEADERS = re.compile(r"(?i)(?:proxy-)?authorization|(?:set-)?cookie")
_OPERATOR = re.compile(r" (?:or|and|if|in|is|as) ")


class Assignments:
    def __init__(self, stems: str, certainty_of: Callable[[str], Certainty]) -> None:
        self._names = re2.compile(rf"(?i)[\w.-]*(?:{stems})[\w.-]*".encode())
        self._certainty_of = certainty_of

    def spans(self, text: str, ascii_text: bytes) -> Iterator[Span]:
        hidden_until = 0
        # RE2 lets go of the GIL for each search. Doing that between judgements would starve a thread that waits for it.
        for start, end in [match.span() for match in self._names.finditer(ascii_text)]:
            if start < hidden_until or not (certainty := self._certainty_of(name := text[start:end])):
                continue
            before = text[max(start - names.LONGEST_NAME, 0) : start]
            if name.isalpha() and before[-1:] == " " and (words := _WORDS_BEFORE.search(before[-30:])):
                # "API key" and "next page token" are names too, but "no password" doesn't undo a password.
                certainty = certainty if certainty >= Certainty.CERTAIN else self._certainty_of(words[0] + name)
            if before.endswith(";") and name.lower() == "pwd":
                # In a connection string, it isn't the working directory.
                certainty = Certainty.CERTAIN
            mention = _Mention(text, name, before, end, certainty)
            if certainty and (span := mention.assigned_secret() or mention.secret_further_on()):
                hidden_until = span[1]
                yield span


@dataclass
class _Mention:
    """A secret's name in a text."""

    text: str
    name: str
    before: str
    end: int
    certainty: Certainty

    def assigned_secret(self) -> Span | None:
        if not (found := _LINK.match(self.text, self.end, self.end + JUDGED_LENGTH)):
            return None
        link, written, start = _Link[str(found.lastgroup)], found[0], found.end()
        # Judging each value by its start keeps the time linear. Only a secret is read to its end.
        literal = self._literal(link, written, start + JUDGED_LENGTH)
        if literal.start == literal.end or self._is_no_value(link, written, literal):
            return None
        return self._literal(link, written, len(self.text))[:2] if self._is_secret(link, written, literal) else None

    def secret_further_on(self) -> Span | None:
        """As in `token = process.env.TOKEN || "x"`, and "Incorrect API key provided: x"."""
        if self.certainty < Certainty.LIKELY or not names.is_about_a_secret(self.name):
            return None
        for found in _FURTHER_ON.finditer(self.text, self.end, self.end + _FURTHEST + JUDGED_LENGTH):
            if found["stop"] or found.start() > self.end + _FURTHEST:
                break
            value, last_word = found["value"].rstrip("."), _LAST_WORD.search(self.text, self.end, found.start())
            if last_word and names.is_attribute(last_word[1]):
                break
            is_password = "pass" in self.name.lower() and self.certainty == Certainty.CERTAIN
            if values.looks_like_token(value) or (is_password and values.looks_like_password(value)):
                return literals.unquoted(self.text, found.start("value"), len(self.text))[:2]
        return None

    def _literal(self, link: _Link, written: str, limit: int) -> Literal:
        text, start, line_before = self.text, self.end + len(written), self.before.rpartition("\n")[2]
        if link is _Link.ELEMENT:
            return literals.rest_of_element(text, start, limit)
        if link is _Link.COLON and (indent := _BLOCK_START.search(written)):
            return literals.block(text, start, limit, indent[1])
        if quoted := literals.quoted(text, start, limit):
            return quoted
        line = text[start : literals.rest_of_line(text, start, start + JUDGED_LENGTH).end]
        if link is _Link.EQUALS and (self.before.endswith(";") or ";" in line):
            if braced := literals.braced(text, start, limit):
                return braced
            if self.before.endswith(";") and written == "=" and ";" in line:
                return Literal(start, start + line.index(";"))
        if (
            link is _Link.COLON
            and _WHOLE_LINE_HEADERS.fullmatch(self.name)
            and (values.SCHEME.match(line) or "=" in line)
        ):
            return literals.rest_of_line(text, start, limit, is_in_string=any(quote in line_before for quote in "'\""))
        # After a bare `=`, a space starts a command. In YAML and INI files, it is a part of the value.
        is_setting = link is _Link.COLON or (written.endswith(" = ") and not line_before and not _OPERATOR.search(line))
        if is_setting and _PLAIN_WORDS.fullmatch(line):
            return literals.rest_of_line(text, start, limit)
        return literals.unquoted(text, start, limit)

    def _is_no_value(self, link: _Link, written: str, literal: Literal) -> bool:
        text, value, opening = self.text, self.text[literal.start : literal.end], self.text[self.end + len(written)]
        # A shell expands nothing in single quotes, though people do write a variable's name in capitals there.
        is_literal = opening == "'" and value[0] == "$" and value[1:].replace("_", "").isalpha() and value.islower()
        if (values.is_placeholder(value) and not is_literal) or (
            opening in "f{" and literal.is_quoted and _is_template(opening, value)
        ):
            return True
        if link is _Link.ELEMENT:
            return bool(_CAPTION_TAG.search(self.before))
        if written == ":" and self.before.endswith(("/", ":", "@")):
            # A host's port, an image's tag, or a part of an ARN.
            return not values.looks_like_token(value)
        # In `input("Password: ")`, the quote that follows the name ends a string.
        is_in_string = (self.before + written).rpartition("\n")[2].count(opening) % 2 == 1
        return opening in "'\"" and is_in_string and text[literal.start] in " ),;]}+%."

    def _is_secret(self, link: _Link, written: str, literal: Literal) -> bool:
        value = self.text[literal.start : literal.end]
        after = self.text[literal.end : literal.end + JUDGED_LENGTH].partition("\n")[0].rstrip("\r")
        if self.certainty == Certainty.CONFIGURED:
            return link not in (_Link.SPACE, _Link.ARGUMENT) or self.name.startswith("-")
        if not self._is_assigned(link, written, value, literal.is_quoted, after):
            return _is_secret_by_its_looks(value, self.certainty)
        is_loose = link in (_Link.SPACE, _Link.ARGUMENT)
        is_next_option = value[0] in "-<[" and (value.startswith("--") or not values.looks_like_password(value))
        if is_loose and (values.is_ordinary_word(value) or values.is_sentence(value) or is_next_option):
            return False
        if literal.is_quoted:
            return values.is_secret(value, self.certainty)
        line = Assignment(self.before, self.name, written, value, after)
        is_harmless = is_code(line, self.certainty) or is_prose(line, self.certainty)
        return not is_harmless and values.is_secret(value, self.certainty)

    def _is_assigned(self, link: _Link, written: str, value: str, is_quoted: bool, after: str) -> bool:
        """Otherwise what follows the name may as well be the next word of a sentence, or the next item of a list."""
        name, is_certain = self.name, self.certainty == Certainty.CERTAIN
        if link is _Link.ARGUMENT:
            is_pair = is_certain and not name.isalpha() and self.before[-2:-1] == "(" and after[1:2] == ")"
            is_setter = name.rpartition(".")[2].startswith(("set", "with")) or _SETTER.search(self.before)
            return bool(is_setter or name.startswith("--") or (is_pair and "," in written))
        if link is _Link.SPACE:
            is_directive = not after and not name.istitle() and _DIRECTIVE_START.search(self.before)
            is_table_row = written.endswith("| ") and after.strip() == "|" and self.before.rpartition("\n")[2] == "| "
            is_told = written == " is " and after in ("", ".") and not _DESCRIBING_WORD.fullmatch(value)
            is_set = (
                is_directive or (is_table_row and not value.istitle()) or is_told or (is_quoted and written[0] == " ")
            )
            return name.startswith("-") or (is_certain and bool(is_set))
        # As in `token == "plus"`, and "pass it as ?token= instead".
        return (is_certain and is_quoted) or ("==" not in written and written != "= ")


def _is_template(opening: str, value: str) -> bool:
    return "{" in value if opening == "f" else value.isidentifier() and bool(names.certainty_of(value))


def _is_secret_by_its_looks(value: str, certainty: Certainty) -> bool:
    value = values.SCHEME.sub("", value, 1)
    if value.islower() and names.certainty_of(value) == Certainty.CERTAIN and ("_" in value or value[:-1].isalpha()):
        # It is the next name in a list, such as `new_password1`.
        return False
    if certainty == Certainty.CERTAIN:
        return values.looks_like_password(value) and not re.search(r"\w\(|\w=\D|^[(\[:`]", value)
    return certainty == Certainty.LIKELY and values.is_secret(value, Certainty.POSSIBLE) and "(" not in value
