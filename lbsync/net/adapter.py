"""The same proxy and trust for Google's libraries, which send with `requests`."""

import ssl
from typing import Any

import requests

from lbsync.net.proxy import proxy_for


class RoutedAdapter(requests.adapters.HTTPAdapter):
    """Verifies with the given context, and sends HTTPS through the proxy that `proxy_for` names.

    Plain HTTP goes to loopback or to a metadata server, and no proxy could reach either.
    """

    def __init__(self, tls: ssl.SSLContext, connections: int = 1) -> None:
        super().__init__(pool_maxsize=connections)
        self._tls = tls

    def install(self, session: requests.Session) -> None:
        session.trust_env = False  # Else an entry in `.netrc` replaces the token.
        session.mount("https://", self)
        session.mount("http://", self)

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        url = request.url or ""
        proxy = proxy_for(url) if url.startswith("https://") else None
        options["proxies"] = {"https": str(proxy.url)} if proxy else {}
        return super().send(request, *args, **options)

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **options)
        return host, {**pool, "ssl_context": self._tls}

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.startswith("https://"):
            options["proxy_ssl_context"] = self._tls
        return super().proxy_manager_for(proxy, **options)

    def cert_verify(self, *_args: Any, **_options: Any) -> None:
        """Does nothing. The base class would load its own CA bundle into our context for each connection."""
