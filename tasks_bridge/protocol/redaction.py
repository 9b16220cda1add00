"""What counts as a secret: by the name it is filed under, or by its shape."""

import re
from functools import lru_cache

REDACTED = "[redacted]"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:"
    r"\w*pass(?:word|wd|phrase)s?|pwd|\w*secrets?|authorization|cookies?|credentials?|jwt|bearer|\w*token"
    r"|(?:api|access|secret|private|signing|encryption|client|license|account|auth|master|subscription)_?keys?"
    r")(?:_(?:value|confirm|confirmation|hash))?$"
)
# Positions in a listing or a stream, and a language model's special tokens.
_HARMLESS_TOKEN = re.compile(
    r"(?:progress|page|next|pagination|continuation|cursor|sync|max|min|per|first|stop|eos|bos|pad)_?token$"
)
_HIDE_REST = rf"\1{REDACTED}"

# Each pattern runs only on text that has its marker, which is much faster than one large alternation.
_SHAPES = [
    (marker, re.compile(pattern), replacement)
    for marker, pattern, replacement in (
        ("sk-", r"\bsk-[A-Za-z0-9_-]{20,}", REDACTED),
        ("k_live_", r"\b[sr]k_live_[A-Za-z0-9]{16,}", REDACTED),
        ("k_test_", r"\b[sr]k_test_[A-Za-z0-9]{16,}", REDACTED),
        ("gh", r"gh[pousr]_[A-Za-z0-9]{30,}", REDACTED),
        ("github_pat_", r"github_pat_\w{22,}", REDACTED),
        ("glpat-", r"glpat-[\w-]{20,}", REDACTED),
        ("xox", r"xox[abeprs]-[A-Za-z0-9-]{10,}", REDACTED),
        ("hooks.slack.com/", r"(hooks\.slack\.com/services/)[\w/]+", _HIDE_REST),
        ("akia", r"\bAKIA[A-Z0-9]{16}\b", REDACTED),
        ("aiza", r"\bAIza[\w-]{35}(?![\w+/-])", REDACTED),
        ("hf_", r"\bhf_[A-Za-z0-9]{30,}", REDACTED),
        ("npm_", r"\bnpm_[A-Za-z0-9]{36}", REDACTED),
        ("tl_", r"tl_(?:key|token)_[\w-]{20,}", REDACTED),
        ("eyj", r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*", REDACTED),
        ("bearer ", r"(\b[Bb]earer )(?=[A-Za-z._~+/-]{0,64}\d)[\w.~+/=-]{12,}", _HIDE_REST),
        ("private key-----", r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]+-----|\Z)", REDACTED),
        ("://", r"(://[^\s/:@]{0,200}:)[^\s/@]{1,200}(?=@)", _HIDE_REST),
    )
]
# A secret's name inside text: `password=x`, a header, a flag, or JSON that a tool returned as a string.
_HAS_NAME = re.compile(r"(?:password|passwd|passphrase|secret|token|key|authorization)\\?[\"']? ?[:=]|--")
_NAME = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]{3,60}+) |(?P<name>[\w-]{3,60}+)(?:\\?["'] ?: ?| ?= ?|(?P<prose>: )))"""
)
_VALUE = re.compile(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|\\"[^"]*+"|(?:Basic |Bearer )?[^\s&,;"'{}\[\]]++""")
# After these, a colon is as likely to start a sentence, as in "Invalid token: expired".
_ORDINARY_WORDS = frozenset({"token", "secret", "authorization", "credentials"})


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = "_".join(_WORD.findall(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_TOKEN.search(words)


def redact_text(text: str) -> str:
    if len(text) < 8:
        return text
    lowered = text.lower()
    for marker, pattern, replacement in _SHAPES:
        if marker in lowered:
            text = pattern.sub(replacement, text)
    return _redact_assignments(text) if _HAS_NAME.search(lowered) else text


def _redact_assignments(text: str) -> str:
    pieces, copied, position = [], 0, 0
    while named := _NAME.search(text, position):
        name, position = named["name"] or named["flag"], named.end()
        # The value is read only for a secret: reading it after every name would take quadratic time.
        if is_secret_name(name) and (value := _VALUE.match(text, position)):
            if named["prose"] and name.lower() in _ORDINARY_WORDS and value[0].rstrip(".").isalpha():
                continue
            quote = '"' if value[0][0] == '"' else ""
            pieces += [text[copied:position], quote, REDACTED, quote]
            copied = position = value.end()
    return "".join(pieces) + text[copied:]
