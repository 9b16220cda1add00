"""How surely each field of an object, or item of a list, is a secret, going by its name and its neighbours."""

import re
from functools import lru_cache
from typing import Any

from tasks_bridge.protocol.jsontext import Json
from tasks_bridge.protocol.redaction import names, values
from tasks_bridge.protocol.redaction.names import LONGEST_NAME, Certainty, words
from tasks_bridge.protocol.redaction.text import Redactor, hide

# Headers, variables, forms and cloud templates have a name in one field and its value in another.
_VALUE_FIELD = re.compile(r"(?i)\w*values?|val|v|default|current|answer|response")
_NAME_FIELD = re.compile(
    r"(?i)\w*(?:name|key)|k|n|id|header|field|label|param|parameter|var|variable|env|type|path|setting|option|property|attribute|question|prompt"
)
# Browser tools say where to type in one field, and what in another.
_TYPED_FIELDS = words("text input keys content")
_TARGET_FIELD = re.compile(r"(?i)\w*(?:selector|element|locator|xpath|placeholder)|target|field|label")
_WIDGET_WORDS = re.compile(r"(?i)(?<![a-z])(?:text ?box|field|box|name|type|id|label|placeholder|for .*)(?![a-z])")
_FLAG_FIELD = re.compile(r"(?i)(?:is_?)?(?:secret|secure|sensitive|masked)")
# Beside these, a token is a piece of a text.
_WORD_FIELDS = words("logprob logprobs pos lemma start_offset")
_SQL_PARAMETER = re.compile(r"\?|%s|\$(\d{1,3})")
PARAMETER_FIELDS = words("params parameters values args bindings")
_COLUMN_FIELDS = ("columns", "headers", "header", "fields", "cols")
_OPTION = re.compile(r"-|\w{1,100}=")
_OTHER_ARGUMENT = "argument"
_LONGEST_COMMAND = 500
_LONGEST_STATEMENT = 10_000


def is_value_field(key: str) -> bool:
    return bool(_VALUE_FIELD.fullmatch(key))


@lru_cache(maxsize=1024)
def _describing_fields(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each field that may hold a value, with each that may describe it. The rows of a table all have the same."""
    labels = [key for key in keys if _NAME_FIELD.fullmatch(key) or _FLAG_FIELD.fullmatch(key)]
    targets = [key for key in keys if _TARGET_FIELD.fullmatch(key)]
    pairs = [(key, other) for key in keys if is_value_field(key) for other in {*labels[:8], *targets[:8]}]
    return pairs + [(key, other) for key in keys if key in _TYPED_FIELDS for other in targets[:8]]


def named_by_siblings(value: Json, rules: Redactor) -> dict[str, Certainty]:
    """Certainties that replace those of the fields' own names."""
    found: dict[str, Certainty] = {}
    for key, other in _describing_fields(tuple(value)) if 1 < len(value) < 50 else ():
        label = value[other]
        if (label is True and _FLAG_FIELD.fullmatch(other)) or label == "SecureString":
            found[key] = Certainty.CERTAIN
        elif isinstance(label, str) and (certainty := _certainty_of_label(label, rules)):
            found[key] = max(certainty, found.get(key, rules.certainty_of(key)))
        if other.lower() == "key":
            # Beside a value, a key is a name, however random it looks.
            found[other] = Certainty.NONE
    if "token" in value and not _WORD_FIELDS.isdisjoint(value):
        found["token"] = Certainty.POSSIBLE
    if value.get("kind") == "Secret":
        found["data"] = found["stringData"] = Certainty.CERTAIN
    return found


def _certainty_of_label(label: str, rules: Redactor) -> Certainty:
    certainty = rules.certainty_of(label)
    if len(label) > LONGEST_NAME:
        return Certainty.NONE
    if label.replace("_", "").isalnum():
        return certainty
    # The label is a selector or a caption, such as `input[name=password]` or "Password field".
    certainty = max(certainty, rules.certainty_of(_WIDGET_WORDS.sub("", label)))
    # A question about a password may be answered with a sentence.
    return min(certainty, Certainty.LIKELY) if label.count(" ") > 3 else certainty


def columns_of(value: Json, rules: Redactor) -> list[Certainty]:
    """For the rows of an object that lists its columns apart from them."""
    for field in _COLUMN_FIELDS:
        if isinstance(listed := value.get(field), list):
            return heading([item.get("name") if isinstance(item, dict) else item for item in listed], rules)
    return []


def redact_parameters(statement: Any, items: list[Any], rules: Redactor) -> list[Any]:
    """If the list fills the blanks of an SQL statement, it is read as if it stood in them."""
    if not isinstance(statement, str) or len(statement) > _LONGEST_STATEMENT or len(items) > _LONGEST_COMMAND:
        return items
    filled, copied, positions = "", 0, {}
    for count, blank in enumerate(_SQL_PARAMETER.finditer(statement)):
        filled, copied = filled + statement[copied : blank.start()], blank.end()
        index = int(blank[1]) - 1 if blank[1] else count
        item = items[index] if 0 <= index < len(items) and type(items[index]) in (str, int) else ""
        # The value starts after its quote.
        positions[len(filled) + 1] = index
        filled += "'" + str(item)[: values.JUDGED_LENGTH].replace("'", "") + "'"
    filled += statement[copied:]
    hidden = {positions.get(start) for start, _ in rules.spans(filled)}
    return [values.REDACTED if index in hidden else item for index, item in enumerate(items)]


def heading(row: Any, rules: Redactor) -> list[Certainty]:
    """The certainty of each column, if `row` could be a table's heading with a secret's name in it."""
    if not isinstance(row, list) or not all(isinstance(name, str) for name in row):
        return []
    columns = [rules.certainty_of(name) for name in row]
    return columns if max(columns, default=0) >= Certainty.LIKELY else []


def after_name(name: Any, item: Any, rules: Redactor, *, is_pair: bool) -> Certainty:
    """For an item that follows `name` in a list. Outside a list of pairs, it may just be the next name."""
    if not isinstance(name, str) or len(name) > LONGEST_NAME or not (certainty := rules.certainty_of(name)):
        return Certainty.NONE
    if is_pair or name[0] in "#[":
        return Certainty.NONE if isinstance(item, str) and values.is_ordinary_word(item) else certainty
    return Certainty.POSSIBLE if certainty >= Certainty.LIKELY and not values.looks_random(name) else Certainty.NONE


def program_of(value: Json) -> Any:
    """The program that an object's list of arguments may be for."""
    return value.get("command") or value.get("cmd") or value.get("program") or value.get("executable")


def redact_arguments(items: list[Any], program: Any, rules: Redactor) -> list[Any]:
    """If the list is a command's arguments, it is read as the line that they make."""
    if len(items) > _LONGEST_COMMAND or not any(isinstance(item, str) and _OPTION.match(item) for item in items):
        return items
    parts = [_as_one_word(item, is_script=index > 0 and items[index - 1] == "-c") for index, item in enumerate(items)]
    line = " ".join([program if isinstance(program, str) else "", *parts])
    spans = list(rules.spans(line))
    redacted, start = [], len(line) - len(" ".join(parts))
    for item, part in zip(items, parts, strict=True):
        end = start + len(part)
        inside = [
            (max(first, start) - start, min(last, end) - start) for first, last in spans if first < end and last > start
        ]
        redacted.append(hide(item if part != _OTHER_ARGUMENT else part, inside) if inside else item)
        start = end + 1
    return redacted


def _as_one_word(item: Any, *, is_script: bool) -> str:
    """An option's or a variable's value may have spaces. Any other text with spaces is read by itself afterwards."""
    if not isinstance(item, str) or (len(item) > values.JUDGED_LENGTH and len(item.split()) != 1):
        return _OTHER_ARGUMENT
    if len(item.split()) == 1:
        return item
    is_one_value = (
        _OPTION.match(item) and not is_script and item.count("=") < 2 and "\n" not in item and item[1:2] != " "
    )
    return item.replace(" ", "_") if is_one_value else _OTHER_ARGUMENT


def may_hold_secret(key: str, item: Any, inside: Certainty) -> bool:
    """Returns whether a field inside a secret's object may be a secret too, and doesn't only describe it."""
    if inside == Certainty.CERTAIN or not names.is_attribute(key):
        return True
    # Under `passwords`, such a key may say whose password the value is.
    is_owner = inside == Certainty.LIKELY and key in ("user", "email", "account")
    return is_owner and isinstance(item, str) and "@" not in item and values.looks_like_password(item)
