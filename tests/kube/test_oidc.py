"""The `oidc` auth-provider renews its token, and only with an issuer that it can trust."""

import base64
import contextlib
import json
import time

import pytest
from aiohttp import web

from lbsync.kube import errors
from lbsync.kube.auth.credentials import KubeCredentials
from lbsync.kube.auth.entries import AuthProviderEntry, ClusterEntry, UserEntry
from lbsync.kube.auth.oidc import OidcTokens
from tests.support.authority import Authority


def jwt(lifetime):
    claims = json.dumps({"exp": int(time.time() + lifetime), "name": "???>>>"}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signed"


class Issuer:
    """Hands out one ID token, with a new refresh token each time."""

    def __init__(self, directory):
        self.authority = Authority(directory)
        self.token, self.received, self.url = jwt(3600), [], ""

    @contextlib.asynccontextmanager
    async def serving(self):
        """Yields the config of a user whose token has expired."""
        app = web.Application()
        app.router.add_get("/.well-known/openid-configuration", self._describe)
        app.router.add_post("/token", self._renew)
        runner = web.AppRunner(app)
        await runner.setup()
        try:
            await web.TCPSite(
                runner, "127.0.0.1", 0, ssl_context=self.authority.server_context("idp")
            ).start()
            self.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
            yield {"client-id": "me", "idp-issuer-url": self.url, "id-token": jwt(-1), "refresh-token": "r0"}
        finally:
            await runner.cleanup()

    async def _describe(self, request):
        return web.json_response({"token_endpoint": f"{self.url}/token"})

    async def _renew(self, request):
        self.received.append({**await request.post(), "login": request.headers.get("Authorization")})
        return web.json_response({"id_token": self.token, "refresh_token": f"r{len(self.received)}"})


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


def trusting(authority, form="file"):
    if form == "file":
        return {"idp-certificate-authority": str(authority.file)}
    return {"idp-certificate-authority-data": base64.b64encode(authority.file.read_bytes()).decode()}


@pytest.mark.parametrize("form", ["file", "data"])
async def test_an_expired_token_is_renewed_with_an_issuer_under_a_private_ca(issuer, form):
    async with issuer.serving() as config:
        config |= {"client-secret": "s", **trusting(issuer.authority, form)}
        user = UserEntry(auth_provider=AuthProviderEntry("oidc", config))
        credential = await KubeCredentials(ClusterEntry("https://127.0.0.1:1"), user).renewer.get()

    assert credential.authorization == f"Bearer {issuer.token}"
    assert issuer.received == [
        {"grant_type": "refresh_token", "refresh_token": "r0", "login": "Basic bWU6cw=="}
    ]


@pytest.mark.parametrize("form", [None, "file", "data"])
async def test_an_issuer_that_is_not_trusted_never_gets_the_refresh_token(issuer, tmp_path, form):
    async with issuer.serving() as config:
        config |= trusting(Authority(tmp_path, "other"), form) if form else {}
        with pytest.raises(errors.Unauthorized, match="its certificate is not trusted"):
            await OidcTokens(config).get()

    assert issuer.received == []


async def test_a_token_is_renewed_only_once_it_expires_and_with_the_latest_refresh_token(issuer):
    async with issuer.serving() as config:
        tokens = OidcTokens(config | trusting(issuer.authority))
        for lifetime in (0, 3600, 3600):
            issuer.token = jwt(lifetime)
            await tokens.get()

    assert [(it["client_id"], it["refresh_token"]) for it in issuer.received] == [("me", "r0"), ("me", "r1")]


async def test_an_issuer_on_plain_http_is_refused(issuer, monkeypatch):
    monkeypatch.setattr("lbsync.kube.auth.oidc.is_loopback", lambda url: False)
    async with issuer.serving() as config:
        config["idp-issuer-url"] = issuer.url.replace("https", "http")
        with pytest.raises(errors.Unauthorized, match="not an https:// URL"):
            await OidcTokens(config).get()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id-token": "text"}, "not a JWT"),
        ({"refresh-token": ""}, 'takes "refresh-token"'),
        ({"idp-certificate-authority": "gone"}, "gone cannot be read"),
    ],
)
async def test_a_config_that_gives_no_token_says_why(issuer, change, cause):
    async with issuer.serving() as config:
        with pytest.raises(errors.Unauthorized, match=cause):
            await OidcTokens(config | change).get()
