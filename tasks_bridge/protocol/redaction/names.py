"""How surely a name, such as a field's, a header's or a variable's, says that its value is a secret."""

import re
from enum import IntEnum
from functools import lru_cache

LONGEST_NAME = 100


class Certainty(IntEnum):
    """`values.is_secret` says what is hidden at each level."""

    NONE = 0
    PIN = 1
    UNLIKELY = 2
    POSSIBLE = 3
    LIKELY = 4
    CERTAIN = 5
    # A server's own rules name it, so the whole value is hidden, even if it is an object.
    CONFIGURED = 6


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The last of these words in a name decides.
_SECRET_WORDS = {
    word: certainty
    for certainty, listed in (
        (Certainty.CERTAIN, "password passwords passwd passphrase passcode pswd passwort cvv cvc"),
        (Certainty.LIKELY, "secret secrets token pass pwd pw psk auth authorization authorisation bearer jwt otp totp"),
        (Certainty.LIKELY, "credential credentials cred creds cookie cookies mnemonic"),
        (Certainty.POSSIBLE, "key tokens pat authentication"),
        (Certainty.UNLIKELY, "keys"),
        (Certainty.PIN, "pin"),
    )
    for word in listed.split()
}
# The word before a secret's word can make it more or less sure.
_AFTER_PREFIX = {
    (prefix, word): certainty
    for certainty, listed, prefixes in (
        (Certainty.CERTAIN, "key", "api secret"),
        (Certainty.CERTAIN, "token", "access refresh api auth bearer oauth"),
        (Certainty.CERTAIN, "secret", "client api app consumer webhook signing jwt shared"),
        (Certainty.CERTAIN, "pass pwd pw", "db database smtp mail user admin root mysql redis ftp ssh new old require"),
        (Certainty.LIKELY, "tokens", "access refresh api auth"),
        (Certainty.LIKELY, "key keys", "access private priv signing encryption master auth ssh gpg pgp tls ssl rsa"),
        (Certainty.LIKELY, "key keys", "aes hmac jwt license licence account subscription client consumer app admin"),
        (Certainty.LIKELY, "key keys", "application deploy shared service role recovery activation functions unseal"),
        (Certainty.LIKELY, "key keys", "openai anthropic stripe aws azure google gemini sendgrid mailgun twilio"),
        (Certainty.LIKELY, "keys", "api secret"),
        (Certainty.UNLIKELY, "key", "primary secondary"),
        (Certainty.POSSIBLE, "secret", "existing"),
        # These are keys of data, which open nothing.
        (Certainty.NONE, "key keys", "public pub publishable foreign sort partition hash range row unique cache"),
        (Certainty.NONE, "key keys", "idempotency dedup object s file blob issue project routing group lookup host"),
        (Certainty.NONE, "key keys", "parameter output tag index item record entity parent message translation"),
        # These are positions in a listing, a language model's tokens, and currencies.
        (Certainty.NONE, "token tokens", "progress page next nextpage prev previous pagination continuation cursor"),
        (Certainty.NONE, "token tokens", "sync resume delta idempotency cancel cancellation first last start end stop"),
        (Certainty.NONE, "token tokens", "max min per total num input output prompt completion eos bos pad unk sep"),
        (Certainty.NONE, "token tokens", "cls mask special from to base quote buy sell native design"),
        (Certainty.NONE, "pass", "first second single multi low high band render forward backward by boarding"),
    )
    for word in listed.split()
    for prefix in prefixes.split()
}
# As in `--no-password` and `has_secret`.
_SWITCHES = words("no ask prompt without skip has is use uses need needs requires show hide allow disable forgot")
# After a secret's word, these leave it a secret, as in `api_key_prod` and `SecretString`.
_QUALIFIERS = words(
    """value val string str text plain plaintext raw data bytes binary blob content contents material json pem der hex
    base b encoded encrypted hash hashed header new old current confirm confirmation again repeat input prod production
    dev development staging stage test live sandbox local default primary secondary backup admin root v phrase"""
)
# After a secret's word, these make the name describe the secret, as in `token_count` and `password_file`.
_ATTRIBUTES = words(
    """id ids name names type types kind file files filename path dir url uri endpoint host port domain ref arn count
    length len size limit usage used budget min max ttl timeout expiry expires expiration lifetime age at in by
    time date policy rules pattern regex format method methods mode scheme provider backend class algorithm alg
    version status
    state enabled required changed updated created set error message description label title hint help prompt field
    fields column index prefix suffix scope scopes user username email account owner role region env var stdin less
    symbol address price amount balance decimals rate ratio strength image digest sha commit fingerprint issuer audience
    namespace project tenant location source encryption ts tsx js jsx py go rs rb java md html css yaml yml"""
)

# Every name that may mean a secret has one of these in it, once it is in lower case.
STEMS = r"pass|pswd|pw|psk|secret|token|key|auth|bearer|jwt|otp|cred|cookie|mnemonic|cv[vc]|pat\b|pin\b|pin_?code"
_HAS_STEM = re.compile(STEMS).search
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Names are often written with nothing between their words, as in PGPASSWORD and apikey.
_JOINED_WORD = re.compile(
    r"(pass(?:words?|wd|phrase|code)|secrets?(?!ar|[eio])|tokens?(?!i[sz]|om)|credentials?"
    r"|(?:(?<=api)|(?<=access)|(?<=private)|(?<=priv)|(?<=app)|(?<=auth)|(?<=ssh)|(?<=master)|(?<=license))keys?"
    r"|(?:(?<=db)|(?<=ssh)|(?<=require)|(?<=store)|(?<=key)|(?<=user)|(?<=smtp))(?:pass|pwd)$|(?<=master)auth|^pin(?=code))"
)


def _words_of(name: str) -> list[str]:
    return [part for word in _WORD.findall(name) for part in _JOINED_WORD.split(word.lower()) if part]


def certainty_of(name: str) -> Certainty:
    name = name[-LONGEST_NAME:]
    # Most names are ruled out here, so that a table's many keys don't push the useful ones out of the cache.
    return _certainty_of(name) if _HAS_STEM(name.lower()) else Certainty.NONE


@lru_cache(maxsize=4096)
def _certainty_of(name: str) -> Certainty:
    parts = _words_of(name)
    at = max((index for index, part in enumerate(parts) if part in _SECRET_WORDS), default=None)
    if at is None:
        return Certainty.NONE
    if "for" in parts[at:]:
        # The words after `for` say whose secret it is.
        parts = parts[: parts.index("for", at)]
    word, before, after = parts[at], parts[at - 1] if at else "", set(parts[at + 1 :]) - _QUALIFIERS
    if before in _SWITCHES:
        return Certainty.UNLIKELY
    certainty = _AFTER_PREFIX.get((before, word), _SECRET_WORDS[word])
    if word == "key" and not before:
        certainty = Certainty.UNLIKELY
    if parts[-1] == "header" or (parts[0] == "test" and len(parts) > 3):
        # The value may be a header's name, or a test's status.
        certainty = min(certainty, Certainty.LIKELY)
    if not after:
        return certainty
    if parts[-1] in _ATTRIBUTES:
        # Vault's `secret_id` is itself the secret.
        return Certainty.POSSIBLE if parts[at:] == ["secret", "id"] else Certainty.NONE
    return Certainty(certainty - 1) if certainty > Certainty.UNLIKELY else certainty


@lru_cache(maxsize=4096)
def certainty_inside(name: str, certainty: Certainty) -> Certainty:
    """For the fields of an object that has this name. `auth` may well be a service, and `api_keys` can't."""
    if certainty == Certainty.CERTAIN and name in ("data", "stringData"):
        return certainty
    if certainty >= Certainty.CERTAIN or (
        certainty == Certainty.LIKELY and _words_of(name)[-1:] in (["secrets"], ["cookies"], ["keys"], ["tokens"])
    ):
        return Certainty.LIKELY
    return Certainty.POSSIBLE if certainty >= Certainty.POSSIBLE else Certainty.NONE


def is_qualifier(name: str) -> bool:
    """Whether a field of this name holds a form of the secret that it is in, as `new` does under `password`."""
    return name.lower() in _QUALIFIERS


@lru_cache(maxsize=4096)
def is_attribute(name: str) -> bool:
    """Whether a field of this name only describes the secret that it is in."""
    return any(word in _ATTRIBUTES for word in _words_of(name)[-1:])


@lru_cache(maxsize=4096)
def is_about_a_secret(name: str) -> bool:
    """Unlike `auth` or `pass`, the name has no everyday meaning that a sentence or a log line could be about."""
    return not {"auth", "authorization", "pass", "cookie", "cookies", "pwd", "jwt"} & {*_words_of(name)[-1:]}


def is_secret_name(name: str) -> bool:
    return certainty_of(name) >= Certainty.LIKELY
