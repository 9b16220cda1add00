"""What counts as a secret: by the name it is filed under, or by its shape."""

import re
from collections.abc import Callable
from functools import lru_cache

import re2

REDACTED = "[redacted]"
_LONGEST_NAME = 100

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:"
    r"\w*pass(?:word|wd|phrase)s?|\w+_pass|pwd|\w*secrets?|auth|authorization|cookies?|credentials?|jwt|bearer"
    r"|\w*token|(?:access|refresh|api|auth)_tokens"
    r"|(?:api|access|secret|private|signing|encryption|client|license|account|auth|master|subscription)_?keys?"
    r")(?:_(?:value|confirm|confirmation|hash|base))?$"
)
# Positions in a listing or a stream, a language model's special tokens, and a pass that is a round.
_HARMLESS = re.compile(
    r"(?:^|_)(?:(?:progress|(?:next)?page|next|pagination|continuation|cursor|sync|max|min|per|first|stop|eos|bos|pad)"
    r"_?token|(?:first|second|single|multi|low|high|band|render)_pass)$"
)
_HIDE_REST = rf"\1{REDACTED}"

# A quick marker for each shape, the shape itself, and what takes its place.
_SHAPES = [
    (marker, re.compile(pattern), replacement)
    for marker, pattern, replacement in (
        ("sk-", r"\bsk-[A-Za-z0-9_-]{20,}", REDACTED),
        ("k_live_", r"\b[sr]k_live_[A-Za-z0-9]{16,}", REDACTED),
        ("k_test_", r"\b[sr]k_test_[A-Za-z0-9]{16,}", REDACTED),
        ("gh[pousr]_", r"gh[pousr]_[A-Za-z0-9]{30,}", REDACTED),
        ("github_pat_", r"github_pat_\w{22,}", REDACTED),
        ("glpat-", r"glpat-[\w-]{20,}", REDACTED),
        ("xox", r"xox[abeprs]-[A-Za-z0-9-]{10,}", REDACTED),
        (r"hooks\.slack\.com/", r"(hooks\.slack\.com/services/)[\w/]+", _HIDE_REST),
        ("akia", r"\bAKIA[A-Z0-9]{16}\b", REDACTED),
        ("aiza", r"\bAIza[\w-]{35}(?![\w+/-])", REDACTED),
        ("hf_", r"\bhf_[A-Za-z0-9]{30,}", REDACTED),
        ("npm_", r"\bnpm_[A-Za-z0-9]{36}", REDACTED),
        ("tl_", r"tl_(?:key|token)_[\w-]{20,}", REDACTED),
        ("eyj", r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*", REDACTED),
        ("bearer ", r"(\b[Bb]earer )(?=[A-Za-z._~+/-]{0,64}\d)[\w.~+/=-]{12,}", _HIDE_REST),
        ("private key-----", r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]+-----|\Z)", REDACTED),
        (r"://[^\s/@]*:[^\s/@]*@", r"(://[^\s/:@]{0,200}:)[^\s/@]{1,200}(?=@)", _HIDE_REST),
    )
]
# A secret's name inside text: `password=x`, a header, a flag, or JSON that a tool returned as a string.
_NAME_MARKER = (
    r"""(?:pass|pwd|secret|token|key|auth|cookie|credential|jwt|bearer)[\w-]*\\?["']?[ \t]*[:=]|--\w|value\\?"\s*:"""
)


def _finder(names: str) -> Callable[[bytes], object]:
    """RE2 rules out most text in one pass, about twenty times as fast as Python's own engine."""
    # A set builds no match object, which takes longer than a short search.
    patterns = re2.Set.SearchSet()
    patterns.Add("|".join(["(?i)" + names, *(marker for marker, _, _ in _SHAPES)]).encode())
    patterns.Compile()
    find: Callable[[bytes], object] = patterns.Match
    return find


_may_hold_secret = _finder(_NAME_MARKER)
# Cruder, for JSON text: whatever any rule could hide, by name or by shape, has one of these in it.
_STEMS = "pass|pwd|secret|token|key|auth|cookie|credential|jwt|bearer|value|--"
_may_hold_anything = _finder(_STEMS)
_NAME = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]{3,60}+) """
    r"""|(?P<name>[\w-]{2,60}+)(?:\\?["'] ?: ?|[ \t]{0,20}=[ \t]{0,20}|(?P<colon>:(?!//) ?)))"""
)
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'[^']*+'|\\"[^"]*+\""""
_VALUE = re.compile(rf"""{_QUOTED}|(?:Basic |Bearer )?[^\s&,;"'{{}}\[\]]++""")
_REST_OF_HEADER = re.compile(r"""[^\r\n"']++""")
_WHOLE_LINE_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie", "set-cookie"})
# After these, a colon is as likely to start a sentence, as in "Invalid token: expired".
_ORDINARY_WORDS = frozenset({"token", "secret", "auth", "credentials"})


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = "_".join(_WORD.findall(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS.search(words)


def _is_suspect(text: str) -> bool:
    return bool(_may_hold_secret(text.encode(errors="surrogatepass")))


# Most strings are the same keys and statuses again, and a call into RE2 costs more than a look-up.
_is_suspect_word = lru_cache(maxsize=65536)(_is_suspect)


def is_plainly_harmless(json_text: str) -> bool:
    return not _may_hold_anything(json_text.encode())


class Redactor:
    """The usual rules. A server's own extend them."""

    def is_secret(self, name: str) -> bool:
        return is_secret_name(name[-_LONGEST_NAME:])

    def is_suspect(self, text: str) -> bool:
        return _is_suspect_word(text) if len(text) <= _LONGEST_NAME else _is_suspect(text)

    def redact(self, text: str) -> str:
        """Call it for text that `is_suspect`."""
        for _, pattern, replacement in _SHAPES:
            text = pattern.sub(replacement, text)
        pieces, copied, position = [], 0, 0
        while named := _NAME.search(text, position):
            name, position = named["name"] or named["flag"], named.end()
            is_header = named["colon"] and name.lower() in _WHOLE_LINE_HEADERS
            # The value is read only for a secret: reading it after every name would take quadratic time.
            if self.is_secret(name) and (value := (_REST_OF_HEADER if is_header else _VALUE).match(text, position)):
                if named["colon"] and name.lower() in _ORDINARY_WORDS and value[0].rstrip(".").isalpha():
                    continue
                quote = '"' if value[0][0] == '"' else ""
                pieces += [text[copied:position], quote, REDACTED, quote]
                copied = position = value.end()
        return "".join(pieces) + text[copied:]

    def text(self, text: str) -> str:
        return self.redact(text) if self.is_suspect(text) else text


USUAL = Redactor()
redact_text = USUAL.text
