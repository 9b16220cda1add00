"""An OAuth and OpenID Connect provider on loopback. It approves every request for whoever `claims` describes."""

import base64
import hashlib
import time
import uuid
from urllib.parse import parse_qsl

import jwt
from aiohttp import web
from yarl import URL

from tests.support.scripted import Scripted

CLIENT_ID, CLIENT_SECRET = "tasklens", "planted-client-secret"
SIGNING_KEY = jwt.Key.load("k" * 32, "HS256")


class Issuer:
    def __init__(self, server):
        self.url = server.url.removesuffix("/mcp")
        self.claims = {}
        # Clients are told this, but only `revoke` ends a token. Otherwise a busy machine would lose the race to renew.
        self.lifetime = 3600
        # With these, the access token is a JWT, as Keycloak's is.
        self.access_claims = None
        self.grants, self.tokens, self.scopes = [], {}, {}
        self._codes, self._refresh_tokens = {}, set()
        server.on = {"GET": self.answer, "POST": self.answer}

    def answer(self, received, request):
        return (self._get if received.verb == "GET" else self._post)(received, request)

    def accepts(self, authorization, audience):
        return self.tokens.get(authorization.removeprefix("Bearer ")) == audience

    def revoke(self, token):
        del self.tokens[token]

    def protect(self, server: Scripted, audience=None):
        """From now on, the MCP server takes only this provider's tokens for its audience."""
        audience, metadata_path = audience or server.url, "/.well-known/oauth-protected-resource/mcp"
        challenge = f'Bearer error="invalid_token", resource_metadata="{URL(server.url).with_path(metadata_path)}"'

        def guard(received, _):
            if received.path == metadata_path:
                return web.json_response({"resource": audience, "authorization_servers": [self.url]})
            if not self.accepts(received.headers.get("authorization", ""), audience):
                return web.Response(status=401, headers={"WWW-Authenticate": challenge})

        server.on |= {"GET": guard, "POST": guard}

    def _get(self, _, request):
        if request.path == "/authorize":
            if not request.query:
                return web.json_response({"error": "invalid_request"}, status=400)
            assert request.query["code_challenge_method"] == "S256"
            self._codes[code := uuid.uuid4().hex] = dict(request.query)
            back = URL(request.query["redirect_uri"]).update_query(code=code, state=request.query["state"])
            return web.Response(status=302, headers={"Location": str(back)})
        if request.path == "/userinfo":
            return web.json_response(self.claims)
        endpoints = {
            f"{name}_endpoint": f"{self.url}/{path}"
            for name, path in (
                ("authorization", "authorize"),
                ("token", "token"),
                ("userinfo", "userinfo"),
                ("registration", "register"),
            )
        }
        offered = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        grants = {"grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"]}
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints, **offered, **grants})

    def _post(self, received, request):
        if request.path == "/register":
            return web.json_response({**received.message, "client_id": "registered"}, status=201)
        form = dict(parse_qsl(received.body.decode()))
        scope = self._codes.get(form.get("code"), {}).get("scope")
        if not self._is_valid(form, received.headers.get("authorization", "")):
            return web.json_response(
                {"error": "invalid_client" if form["grant_type"] == "client_credentials" else "invalid_grant"},
                status=400,
            )
        self.grants.append(form["grant_type"])
        access, refresh, now = f"planted-{uuid.uuid4().hex}", f"planted-{uuid.uuid4().hex}", int(time.time())
        if self.access_claims:
            access = jwt.encode({"iss": self.url, **self.access_claims}, SIGNING_KEY)
        self.tokens[access] = form.get("resource")
        self._refresh_tokens.add(refresh)
        self.scopes[access] = scope
        identity = jwt.encode(
            {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 60, **self.claims}, SIGNING_KEY
        )
        more = {} if form["grant_type"] == "client_credentials" else {"refresh_token": refresh, "id_token": identity}
        return web.json_response({"access_token": access, "token_type": "Bearer", "expires_in": self.lifetime, **more})

    def _is_valid(self, form, authorization):
        if form["grant_type"] == "client_credentials":
            basic = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
            return authorization == f"Basic {basic}" or form.get("client_secret") == CLIENT_SECRET
        if form["grant_type"] == "refresh_token":
            was_issued = form["refresh_token"] in self._refresh_tokens
            self._refresh_tokens.discard(form["refresh_token"])
            return was_issued
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
        return self._codes.pop(form["code"], {}).get("code_challenge") == proof
