"""Secrets that are known by their shape, or by their place in a URL, a command or a statement."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import re2

from tasks_bridge.protocol.redaction import values
from tasks_bridge.protocol.redaction.names import Certainty

Span = tuple[int, int]


class Pattern:
    """The expression's only group is the secret.

    `marker` is in lower case, and spares most texts a search for the expression. Unless the expression has a secret's
    name in it, the marker must also match once the text is escaped as JSON, or split into a list of arguments.
    """

    def __init__(
        self, marker: str, expression: str, certainty: Certainty = Certainty.CERTAIN, unless: str = ""
    ) -> None:
        self.marker, self.expression, self._certainty, self._unless = marker, expression, certainty, unless

    @cached_property
    def _compiled(self) -> Any:
        # RE2 takes linear time whatever the text, and lets other threads run meanwhile.
        return re2.compile(self.expression.encode())

    def spans(self, text: str, ascii_text: bytes) -> Iterator[Span]:
        for match in self._compiled.finditer(ascii_text):
            start, end = match.span(1)
            if end - start > 1 and text[start] in "'\"" and text[end - 1] == text[start]:
                start, end = start + 1, end - 1
            value = text[start:end][: values.JUDGED_LENGTH]
            if (
                values.is_secret(value, self._certainty)
                and not values.is_placeholder(value)
                and not re.fullmatch(self._unless, value)
            ):
                yield start, end


_QUOTED = r""" "(?:[^"\\\n]|\\.)*" | '(?:[^'\n]|'')*' """.replace(" ", "")
_ARGUMENT = rf"""({_QUOTED}|[^\s"'`-][^\s"'`]*)"""
# The rest of one command, which may go on after a backslash.
_THEN = r"""(?:[^\n|;&"']|"[^"\n]*"|'[^'\n]*'|\\\r?\n)*?\s"""
_QUERY_VALUE = r"""=([^\s&"'<>#\\)]+)"""
_NEW_LINE = r"(?:\s|\\[nr])"
_PEM_HEADERS = rf"(?:{_NEW_LINE}+(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)*"
_PEM_BODY = rf"[A-Za-z0-9+/=]{{16,}}(?:{_NEW_LINE}+[A-Za-z0-9+/=]{{16,}})*"
_PEM_START = rf"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----{_PEM_HEADERS}{_NEW_LINE}*"

_TOKENS = [
    # OpenAI, Anthropic and others that copied the prefix.
    Pattern(r"sk-[\w-]{6}", r"\b(sk-(?:ant-|proj-)[\w-]{20,}|sk-[\w-]*[A-Za-z0-9]{20}[\w-]*)"),
    Pattern("k_live_|k_test_|whsec_", r"\b((?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9+/=]{16,})"),  # Stripe
    Pattern("gh[pousr]_|github_pat_", r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,})"),
    Pattern("gl(?:pat|rt|dt|ptt)-", r"(gl(?:pat|rt|dt|ptt)-[\w-]{20,})"),  # GitLab
    Pattern("xox|xapp-", r"((?:xox[abceprs]|xapp)-[A-Za-z0-9-]{10,})"),  # Slack
    Pattern("akia|asia", r"\b(A[KS]IA[A-Z0-9]{16})\b"),  # AWS
    Pattern(r"aiza|ya29\.|gocspx-", r"\b(AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,})(?:[^\w+/-]|$)"),  # Google
    # Hugging Face, npm, Groq, Replicate, xAI, Perplexity, Notion, Linear, Supabase, Shopify and DigitalOcean.
    Pattern(
        "hf_|npm_|gsk_|r8_|xai-|pplx-|ntn_|lin_api_|sbp_|shp(?:at|ss|ca)_|do[opr]_v1_",
        r"\b((?:hf_|npm_|gsk_|r8_|xai-|pplx-|ntn_|lin_api_|sbp_|shp(?:at|ss|ca)_|do[opr]_v1_)[A-Za-z0-9]{30,})",
    ),
    # PyPI, Docker Hub, Vault, Atlassian, Grafana, Tavily and age.
    Pattern(
        r"pypi-age|dckr_pat_|hvs\.|atatt|glsa_|tvly-|age-secret-key-",
        r"\b((?:pypi-AgE|dckr_pat_|hvs\.|ATATT|glsa_|tvly-|AGE-SECRET-KEY-)[\w=-]{24,})",
    ),
    Pattern(r"sg\.[\w-]{16}", r"\b(SG\.[\w-]{16,}\.[\w-]{16,})"),  # SendGrid
    Pattern("dapi", r"\b(dapi[0-9a-f]{32})"),  # Databricks
    Pattern(":aa", r"\d{8}:(AA[\w-]{32,})"),  # Telegram
    Pattern("tl_", r"(tl_(?:key|token)_[\w-]{20,})"),  # Tasklens
    Pattern("eyj", r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w.-]*[\w-]|eyJ[\w-]{8,}\.eyJ[\w-]{8,})"),  # JWT
    Pattern("bearer", r"\b(?i:bearer) +([\w.~+/=-]{12,})", Certainty.POSSIBLE),
    Pattern("bearer", r"\b(?i:bearer) +([A-Za-z._~+/-]*\d[\w.~+/=-]{8,})"),
    Pattern(r"basic +[a-z0-9+/\\]{12}", r"\bBasic +([A-Za-z0-9+/]{12,}=*)", Certainty.UNLIKELY),
    # A private key, whole or cut short. Text that only mentions the first line has no body.
    Pattern(
        "private key",
        rf"{_PEM_START}({_PEM_BODY}(?:{_NEW_LINE}+[A-Za-z0-9+/=]+)*){_NEW_LINE}*-----END",
        Certainty.LIKELY,
    ),
    Pattern("private key", rf"{_PEM_START}({_PEM_BODY})"),
]
_URLS = [
    Pattern("sig=|signature=|hmac=", rf"(?i)[?&;](?:[\w-]*-)?(?:sig|signature|hmac){_QUERY_VALUE}", Certainty.LIKELY),
    Pattern(
        "[?&;](?:key|code|appid|sid|j?sessionid|phpsessid)=",
        rf"(?i)[?&;](?:key|code|appid|sid|j?sessionid|phpsessid){_QUERY_VALUE}",
        Certainty.POSSIBLE,
    ),
    Pattern(r"hooks\.slack\.com", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]+)"),
    Pattern("discord", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]+)"),
    Pattern(r"hooks?[./\\]", r"(?:://hooks?\.|/(?:web)?hooks?/)(?:[\w./-]*/)?([\w-]{16,})", Certainty.POSSIBLE),
    Pattern("/bot", r"/bot\d{6,}:([\w-]{16,})"),
    Pattern("incomingwebhook", r"/IncomingWebhook/([\w/-]+)"),
    # Go's MySQL driver, and Oracle.
    Pattern(r"@tcp\(|@unix\(", r"\w:(\S+)@(?:tcp|unix)\("),
    Pattern("jdbc:oracle:|sqlplus", r"(?:jdbc:oracle:\w+:|sqlplus(?: -\w+)* )\w+/([^\s@]+)"),
]
_CURL = r"curl\b"
_COMMANDS = [
    Pattern(_CURL, rf"""\bcurl\b{_THEN}(?:-[a-zA-Z]*[uU]|--user|--proxy-user)[ =]*[^\s:"']*:{_ARGUMENT}"""),
    Pattern(_CURL, rf"""\bcurl\b{_THEN}(?:-[a-zA-Z]*[uU]|--user|--proxy-user)[ =]*"[^\s:"]*:([^"\n]+)"""),
    Pattern(_CURL, rf"""\bcurl\b{_THEN}(?:-[a-zA-Z]*[uU]|--user|--proxy-user)[ =]*'[^\s:']*:([^'\n]+)"""),
    Pattern(_CURL, rf"""\bcurl\b{_THEN}-u *["']?([^\s:"']+):["']?(?:\s|$)""", Certainty.POSSIBLE),
    Pattern(_CURL, rf"""\bcurl\b{_THEN}-b +("[^"\n]*=[^"\n]*"|'[^'\n]*=[^'\n]*'|\w+=\S+)"""),
    Pattern(r"-a\b", rf"""\bhttps?(?:{_THEN}| )-a +[^\s:"']+:{_ARGUMENT}"""),
    # The word may instead name a container whose port is published, or a folder that `find` searches.
    Pattern(
        "mysql|mariadb|7z",
        rf"\b(?:mysql\w*|mariadb[\w-]*|7za?)\b{_THEN}-p{_ARGUMENT}",
        unless=r"[\d.:]+:\d+|rint[0f]?|rune|erm|ath",
    ),
    # The same two, as a program prints its list of arguments.
    Pattern("mysql|mariadb", r"""\b(?:mysql|mariadb)[\w-]*["'],[^\]\n]*["']-p([^"'\s]+)"""),
    Pattern(_CURL, r"""\bcurl["'],[^\]\n]*["'](?:-u|--user)["'], *["'][^:"']*:([^"'\n]+)"""),
    Pattern("sshpass", rf"\bsshpass +-p *{_ARGUMENT}"),
    Pattern("mongo", rf"\bmongo(?:sh|dump|restore|export|import)? (?:{_THEN})?-p +{_ARGUMENT}"),
    Pattern("login", rf"\b(?:docker|podman|registry|az|oc|cf|skopeo) login\b{_THEN}-p[ =]*{_ARGUMENT}"),
    Pattern("redis-cli|valkey-cli", rf"\b(?:redis|valkey)-cli\b{_THEN}(?:-a|AUTH) +{_ARGUMENT}"),
    Pattern("sqlcmd|bcp|zip|mosquitto_", rf"\b(?:sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub)\b{_THEN}-P *{_ARGUMENT}"),
    Pattern("ldap", rf"\bldap(?:search|add|modify|delete|whoami|passwd)\b{_THEN}-w +{_ARGUMENT}"),
    Pattern("smbclient", rf"\bsmbclient\b{_THEN}-U *[^\s%]+%{_ARGUMENT}"),
    Pattern("openssl", rf"\bopenssl\b{_THEN}-k +{_ARGUMENT}"),
    Pattern("htpasswd", rf"\bhtpasswd +-\w*b\w*(?: +-\w+)*(?: +\S+){{1,2}} +{_ARGUMENT}"),
    Pattern("vault login", rf"\bvault login +{_ARGUMENT}", Certainty.POSSIBLE),
    Pattern("rabbitmqctl", rf"\brabbitmqctl +(?:add_user|change_password|authenticate_user) +\S+ +{_ARGUMENT}"),
    Pattern(r"net\W+user", rf"\bnet user +[\w.-]+ +{_ARGUMENT} +/add"),
    Pattern("chpasswd", r"""\becho +["']?\w+:([^\s"']+)["']? *\| *(?:sudo +)?chpasswd"""),
    Pattern("-stdin|sudo|--with-token", rf"\becho +(?:-n +)?{_ARGUMENT} *\|[^\n|]*(?:-stdin|sudo +-S|--with-token)"),
    Pattern("securestring", rf"(?i)ConvertTo-SecureString +(?:-String +|-AsPlainText +|-Force +)*({_QUOTED})"),
]
_CODE = [
    Pattern("identified", rf"(?i)\bIDENTIFIED\s+(?:WITH\s+\w+\s+)?(?:BY|AS)\s+(?:PASSWORD\s+)?({_QUOTED})"),
    Pattern("identified", r"(?i)\bUSER\s+\S+\s+IDENTIFIED\s+BY\s+([\w$#]+)"),
    Pattern(
        r"""password\s+[en]?["']""",
        rf"(?i)\b(?:USER|ROLE|LOGIN|WITH|ENCRYPTED)\s(?:[^;\n]*?\s)?PASSWORD\s+[EN]?({_QUOTED})",
    ),
    Pattern(r"password\s+for", rf"(?i)\bSET\s+PASSWORD\s+FOR\s+\S+\s*=\s*(?:PASSWORD\()?({_QUOTED})"),
    Pattern("pragma", rf"(?i)\bPRAGMA\s+(?:re)?key\s*=\s*({_QUOTED})"),
    Pattern(
        r"where\s+\w+\s*=\s*'",
        rf"(?i)\bSET\s+\w*value\s*=\s*({_QUOTED})\s+WHERE\s+\w+\s*=\s*'[\w.-]*(?:password|secret|token|api_?key)'",
    ),
    # A line of a .pgpass file.
    Pattern(":5432:", r"(?m)^[\w.*-]+:5432:[\w*-]+:[\w*.@-]+:(\S+)\r?$"),
    Pattern(
        r"""(?:passw\w*|pwd?) *= *\(?["']""", rf"\w, *\w*(?:password|passwd|pwd?) *= *\(?(?:{_QUOTED}), *({_QUOTED})"
    ),
    Pattern("getconnection", rf"getConnection\([^,()]+,[^,()]+,\s*({_QUOTED})\s*\)"),
    # A user and a password as arguments, as in `auth=("bob", "…")` and `smtp.login("bob", "…")`.
    Pattern(
        r"(?:auth|login|credentials?|authenticate)\s*[=(\\]",
        rf"(?i)(?:auth|login|credentials?|authenticate)(?:\s*=\s*)?\(\s*(?:{_QUOTED}|[\w.]+)\s*,\s*({_QUOTED})\s*\)",
    ),
]
PATTERNS = [*_TOKENS, *_URLS, *_COMMANDS, *_CODE]
