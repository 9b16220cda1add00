"""Whether a value could be a credential, given how surely its name says so."""

import re

from tasks_bridge.protocol.redaction.names import Certainty, words

REDACTED = "[redacted]"
# The start of a value is enough to judge it by.
JUDGED_LENGTH = 256

# Statuses, settings and types.
_ORDINARY_WORDS = words(
    """true false yes no on off none null nil undefined empty unset unknown n/a default auto enabled disabled required
    optional ok pass passed passing fail failed failure error success skipped pending running active inactive healthy
    unhealthy up down ready valid invalid expired revoked missing present set changed updated incorrect wrong denied
    granted hidden masked redacted inherit include omit same-origin anonymous basic bearer digest oauth oauth2 oidc saml
    sso ldap jwt iam mtls apikey api_key api-key str string bytes int integer number float bool boolean any object dict
    list array text varchar char secretstr read write added modified deleted issued authorization"""
)
_SENTENCE_WORDS = words(
    """a an the this that these is are was were be been has have not no to of for in on at by with from if or and as it
    its your you must should can cannot will may please when which use used"""
)
# A variable or a template's blank stands for a secret, and stars stand for one that is already hidden.
_PLACEHOLDER = re.compile(
    r"\$\{\{.*|\$\{[\w.]*:?-?\}?|\$\{\w+:?\?.*|\$\([A-Za-z_./-]+(?:[ )].*)?|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\d"
    r"|\{\{.*\}\}.*|\{\{[A-Za-z_.|-]*|\{%.*%\}"
    r"|(?:\{[a-z_.]*(?:![rs])?\}?[:/@]?)++|\{[A-Z_]+\}"
    r"|<[A-Za-z _-]+>?|%\(\w+\)s?|%[srd]|%[A-Z_]+%|:[a-z_]+|[\W_]{1,3}|[*•.…xX]{3,}|\[redacted\]?"
)
_COUNT = re.compile(
    r"[-+]?\d{1,5}|[-+]?[\d,]+[.,]\d+|[\d./]+ ?(?:%|[kKM]|m?s)|\d+/\d+|#[0-9a-fA-F]{6}|[\^~>=v]*\d+\.\d+\.[\dx]+"
)
_TICKER = re.compile(r"\$?[a-z]{0,3}[A-Z]{2,6}(?:[./-][A-Za-z]{1,5})?")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}|[a-z][a-z0-9+.-]*://\S*|arn:\S+|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_PATH = re.compile(r"(?:~|\.\.?|[A-Za-z]:)?[/\\][\w .@/\\-]*|[\w./-]+\.(?:pem|key|json|ya?ml|txt|crt|pub|p12|env|py)")
_TYPE_NAME = re.compile(
    r"(?:[a-z_]+\.)*(?:[A-Z][a-z]+)*(?:Token|Auth|Credentials?|Provider|Type|Error)|\w+[\[<].*[\]>]"
    r"|Test[A-Z]\w+|X-[A-Za-z-]+|(?:read|write):\w+"
)
SCHEME = re.compile(r"(?i:basic|bearer|token|digest|negotiate|ntlm|bot|apikey) +(?=\S)")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F-]+")
_ALGORITHM = re.compile(r"(?i)^(?:.*[_-])?(?:sha|md|aes|pbkdf|argon|base|utf|latin|rfc|oauth|hs|rs)-?\d+\w{0,8}$")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_SHORTEST_RANDOM = 12
_LETTERS_AND_DIGITS = re.compile(rf"[A-Za-z0-9]{{{_SHORTEST_RANDOM},}}")
_TOKEN = re.compile(r"[\w+/=-]*[A-Za-z0-9]{14}[\w+/=-]*")
_SYLLABLES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{5}|^[b-df-hj-np-tv-xz]{3,}$|q[^ul]|j[b-df-hj-np-rt]")
_LETTER_AND_OTHER = re.compile(r"(?=.*[A-Za-z])(?=.*(?:\d|[!@#$%^&*+?~]\w|\w!))\S{6,}")


def is_secret(value: str, certainty: Certainty) -> bool:
    if not value or value == REDACTED:
        return False
    if certainty >= Certainty.CERTAIN:
        return True
    value = value[:JUDGED_LENGTH].strip()
    match certainty:
        case Certainty.LIKELY:
            return not _is_ordinary(value)
        case Certainty.POSSIBLE:
            return _is_one_token(value) and looks_random(value)
        case Certainty.UNLIKELY:
            # Hexadecimal is how ids and hashes are written.
            return is_secret(value, Certainty.POSSIBLE) and not _HEXADECIMAL.fullmatch(value) and _has_both_cases(value)
        case Certainty.PIN:
            return value.isdecimal() and 4 <= len(value) <= 12
    return False


def looks_random(value: str) -> bool:
    """Whether it seems to be generated, and not made of words."""
    if len(value) < _SHORTEST_RANDOM:
        return False
    if _UUID.fullmatch(value) or any(_is_random(piece) for piece in _LETTERS_AND_DIGITS.findall(value)):
        return True
    return " " not in value and _has_both_cases(value) and _is_random(value, shortest_word=2.5)


def looks_like_token(value: str) -> bool:
    """For a value that has little else to go by. An id, a path or a URL may have random parts too."""
    return bool(_TOKEN.fullmatch(value)) and not _UUID.fullmatch(value) and _is_random(value)


def looks_like_password(value: str) -> bool:
    """People add digits or symbols to a password, which a word of a sentence doesn't have."""
    is_mixed = looks_random(value) or _LETTER_AND_OTHER.fullmatch(value)
    return bool(is_mixed) and " " not in value and not _is_ordinary(value) and not _ALGORITHM.search(value)


def is_placeholder(value: str) -> bool:
    value = SCHEME.sub("", value, 1) if " " in value else value
    return bool(_PLACEHOLDER.fullmatch(value)) and (value.startswith("${") or not looks_random(value))


def is_ordinary_word(value: str) -> bool:
    return value.lower().rstrip(".!") in _ORDINARY_WORDS


def is_small_word(value: str) -> bool:
    return value.lower() in _SENTENCE_WORDS or is_ordinary_word(value)


def is_sentence(value: str) -> bool:
    parts = value.split()
    if len(parts) < 2 or (len(parts) == 2 and SCHEME.match(value) and not is_ordinary_word(parts[1])):
        return False
    has_small_word = any(map(is_small_word, parts))
    return (has_small_word or value.endswith((".", "?"))) and not any(map(looks_random, parts))


def _is_ordinary(value: str) -> bool:
    if not value or is_ordinary_word(value) or is_placeholder(value) or is_sentence(value):
        return True
    if _COUNT.fullmatch(value) or _TICKER.fullmatch(value) or _ADDRESS.fullmatch(value):
        return True
    return bool(_PATH.fullmatch(value) or _TYPE_NAME.fullmatch(value)) and not looks_random(value)


def _is_one_token(value: str) -> bool:
    value = SCHEME.sub("", value, 1)
    return " " not in value and not _ADDRESS.fullmatch(value) and not is_placeholder(value)


def _has_both_cases(value: str) -> bool:
    return value != value.lower() and value != value.upper()


def _is_random(text: str, shortest_word: float = 3.5) -> bool:
    """Random text changes between capitals, small letters and digits more often than names do."""
    parts = _SYLLABLES.findall(text)
    if len(parts) > 2 and sum(map(len, parts)) / len(parts) < shortest_word:
        return True
    letters = [part for part in parts if not part.isdigit()]
    if (len(parts) - len(letters) > 1 and _has_both_cases(text)) or (len(letters) > 1 and _HEXADECIMAL.fullmatch(text)):
        return True
    odd = sum(len(part) for part in letters if len(part) < 3 or _UNPRONOUNCEABLE.search(part))
    return odd > 0.4 * sum(map(len, letters))
