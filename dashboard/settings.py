"""Embedded by default; DATABASE_URL and REDIS_URL make it production. docs/settings.md lists the variables."""

from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.utils.csp import CSP

from dashboard.config import environment
from tasks_bridge import limits

environment.refuse_misspellings()
environment.check_network()
DEMO = environment.is_demo()
DATA_DIR = environment.data_dir()
JOURNAL_PATH = DATA_DIR / "journal.sqlite3"
LAST_KNOWN_PATH = DATA_DIR / "last-known.sealed"
# This file says where Tasklens was last served, for the commands that give out URLs.
ADDRESS_PATH = DATA_DIR / "address"
PUBLIC_URL = environment.public_url()
TRACE_URL = environment.trace_url()
REDIS_URL = environment.redis_url()
SECRET_KEY_PATH = environment.secret_key_path(DATA_DIR)
SECRET_KEY, *SECRET_KEY_FALLBACKS = environment.secret_keys(SECRET_KEY_PATH)
TRUSTED_PROXIES = environment.trusted_proxies()
DRAIN_SECONDS = environment.count("TASKLENS_DRAIN_SECONDS", 25)
DATABASE_DISK_BYTES = environment.count("TASKLENS_DATABASE_DISK_GB", 0) * 10**9
# Claimed work belongs to one worker for this long. It must outlast a request's wait in its queue, and the request.
LEASE = timedelta(seconds=environment.count("TASKLENS_LEASE_SECONDS", 40))
# Trouble must last this long before an alert is sent, so that a restart wakes nobody.
ALERT_GRACE = timedelta(seconds=environment.count("TASKLENS_ALERT_GRACE_SECONDS", 20))
LOG_FORMAT = environment.choice("TASKLENS_LOG_FORMAT", "plain", "json")
API_CALLS_A_MINUTE = environment.count("TASKLENS_API_CALLS_A_MINUTE", 30_000)
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.REQUEST_BODY
DATABASES = {"default": environment.database(DATA_DIR)}

# A wheel has these folders inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parent
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

TEMPLATE_DIR = _ASSETS / "templates"
DEBUG = False
ROOT_URLCONF = "dashboard.urls"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "dashboard",
    "tasks_bridge",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "ninja",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "dashboard.display.errors.ExplainErrors",
    "dashboard.accounts.middleware.SignInRequired",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [TEMPLATE_DIR],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["dashboard.templatetags.display", "django.contrib.humanize.templatetags.humanize"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *environment.allowed_hosts()]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
if _public_host := urlsplit(PUBLIC_URL).hostname:
    ALLOWED_HOSTS.append(f"[{_public_host}]" if ":" in _public_host else _public_host)
# The gateway keeps cookies that start with "tasklens_" from every server.
SESSION_COOKIE_NAME = "tasklens_demo_session" if DEMO else "tasklens_session"
CSRF_COOKIE_NAME = "tasklens_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "dashboard.display.errors.csrf_failure"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
if SESSION_COOKIE_SECURE:
    # Forging it gains a caller nothing but stricter checks.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_HSTS_SECONDS = 30 * 24 * 3600
# The proxy that ends TLS redirects to it, and a domain's other names and its preloading aren't ours to decide.
SILENCED_SYSTEM_CHECKS = ["security.W008", "security.W005", "security.W021"]
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "media-src": ["data:"],
    "object-src": [CSP.NONE],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
}

AUTH_USER_MODEL = "dashboard.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
PASSWORD_RESET_TIMEOUT = 24 * 3600
ACCOUNT_ADAPTER = "dashboard.accounts.adapters.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"login": "30/m/ip", "login_failed": "10/m/ip,5/5m/key"}
OIDC_APPS = environment.oidc_apps()
OIDC_ROLES = environment.oidc_roles()
OIDC_EMAIL_ROLES = environment.oidc_email_roles()
OIDC_GROUPS_CLAIM = environment.text("TASKLENS_OIDC_GROUPS_CLAIM", "groups")
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": OIDC_APPS}}
SOCIALACCOUNT_ADAPTER = "dashboard.accounts.single_sign_on.SingleSignOnAdapter"
# The content security policy would stop a form's redirect to the provider.
SOCIALACCOUNT_LOGIN_ON_GET = True
ACCOUNT_DEFAULT_HTTP_PROTOCOL = "https" if SESSION_COOKIE_SECURE else "http"
# The cache holds the login throttle, which every process must share.
CACHES = {"default": {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "dashboard_cache"}}

CHANNEL_LAYERS: dict[str, dict[str, Any]] = {"default": {"BACKEND": "dashboard.live.layer.NodeLayer"}}
CELERY_BROKER_URL = REDIS_URL or "memory://localhost/"
if REDIS_URL:
    CHANNEL_LAYERS["default"] = {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL], "prefix": "tasklens"},
    }
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_connect_timeout": 2, "socket_timeout": 10, "max_retries": 0}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_DEFAULT_QUEUE = "tasklens"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 0

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "filters": {"noise": {"()": "dashboard.config.logs.DropNoise"}},
    "formatters": {
        "plain": {"()": "dashboard.config.logs.PlainFormatter"},
        "json": {"()": "dashboard.config.logs.JsonFormatter"},
    },
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT, "filters": ["noise"]},
        "none": {"class": "logging.NullHandler"},
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "dashboard": {"level": "INFO"},
        # They may name a receiver's URL. The delivery log says what went wrong.
        "apprise": {"handlers": ["none"], "propagate": False},
        "urllib3": {"handlers": ["none"], "propagate": False},
        # Whoever sent it is told, and anybody can send it.
        "django.security.DisallowedHost": {"level": "CRITICAL"},
    },
}
