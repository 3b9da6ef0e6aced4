"""Getting a token through google-auth, and telling an outage from a refusal."""

import math
import os
import ssl
import warnings
from datetime import UTC
from typing import Any
from urllib.parse import urlsplit

import google.auth
import requests
from google.auth import compute_engine, exceptions
from google.auth.transport.requests import Request

from lbsync.gce import errors
from lbsync.net.adapter import RoutedAdapter
from lbsync.net.failures import explain
from lbsync.net.proxy import proxy_for
from lbsync.net.tls import client_context

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TIMEOUT = 15.0
# Our clock may lag Google's, and Compute's 401 would end a command.
_SKEW = 60.0
_BINDING = "Check the pod's Workload Identity binding, or the VM's service account."


class _TokenRequests:
    """The HTTP transport for google-auth. It records the last response, to tell an outage from a refusal.

    google-auth's own errors cannot: it marks every failure of a metadata server as not retryable.
    """

    def __init__(self, tls: ssl.SSLContext) -> None:
        self.session = requests.Session()
        RoutedAdapter(tls).install(self.session)
        self._send = Request(self.session)
        self.server = ""
        self.to_metadata = False
        self.status: int | None = None
        """None when no answer came."""
        self.said = ""

    @property
    def outage(self) -> bool:
        return bool(self.server) and (self.status is None or self.status in (408, 429) or self.status >= 500)

    def __call__(self, url: str, *args: Any, **options: Any) -> Any:
        self.to_metadata = "metadata-flavor" in (options.get("headers") or {})
        self.server = "the metadata server" if self.to_metadata else urlsplit(url).netloc
        if url.startswith("https://") and not self.to_metadata and (proxy := proxy_for(url)):
            self.server += f" through {proxy}"
        try:
            response = self._send(url, *args, **{"timeout": _TIMEOUT} | options)
        except exceptions.TransportError as error:
            self.status, self.said = None, explain(error)
            raise
        self.status, self.said = response.status, ""
        if response.status >= 400:  # Any other body may hold a token.
            self.said = f"HTTP {response.status} {response.data.decode(errors='replace')}"
        return response


class TokenSource:
    """Fetches tokens through google-auth. It blocks, and is not thread-safe."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._google: Any = None

    def fetch(self) -> tuple[dict[str, str], float]:
        """The headers, and the Unix time until which to use them."""
        request = _TokenRequests(self._tls or client_context())
        headers: dict[str, str] = {}
        try:
            with request.session:
                self._google = self._google or _find(request)
                self._google.refresh(request)
            self._google.apply(headers)
        except exceptions.GoogleAuthError as error:
            raise _failure(error, request) from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            # The library does not check the shape of the JSON that it is given.
            raise errors.Unauthenticated(
                "No usable Google credentials: the file, or the token server's answer, is malformed.",
                errors.LOGIN,
            ) from error
        expiry = self._google.expiry
        return headers, expiry.replace(tzinfo=UTC).timestamp() - _SKEW if expiry else math.inf


def _find(request: _TokenRequests) -> Any:
    if named := os.environ.get("GCE_METADATA_HOST"):
        os.environ.setdefault("GCE_METADATA_IP", named)  # Else it looks for the server at the usual address.
    try:
        with warnings.catch_warnings(action="ignore"):  # Advice on quota projects, which we need not.
            return google.auth.default(scopes=_SCOPES, request=request)[0]
    except exceptions.DefaultCredentialsError:
        # The library takes a metadata server that is still starting for none at all.
        if request.to_metadata and request.outage and (named or request.status):
            return compute_engine.Credentials(scopes=_SCOPES)
        raise


def _failure(error: Any, request: _TokenRequests) -> errors.ComputeError:
    why = " ".join(str(part) for part in error.args if not isinstance(part, dict))
    if isinstance(error, exceptions.DefaultCredentialsError):
        why = errors.quoted(str(error.args[0]).partition(" To set up")[0])
        return errors.Unauthenticated(f"No usable Google credentials: {why}.", errors.LOGIN)
    if request.outage:
        cause = f"Cannot get a Google token from {request.server}: {errors.quoted(request.said)}."
        return errors.ComputeUnavailable(cause, "Try again.")
    if request.to_metadata and request.said:
        cause = f"The metadata server refused a Google token: {errors.quoted(request.said)}."
        return errors.Unauthenticated(cause, _BINDING)
    if isinstance(error, exceptions.TransportError) or error.retryable or request.to_metadata:
        return errors.ComputeUnavailable(f"Cannot get a Google token: {errors.quoted(why)}.", "Try again.")
    what = "have expired or were revoked" if "invalid_grant" in why else "give no token"
    return errors.Unauthenticated(f"The Google credentials {what}: {errors.quoted(why)}.", errors.LOGIN)
