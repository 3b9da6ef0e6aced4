"""Mutations through google-cloud-compute. Importing this is slow: only commands that write do."""

import functools
import ssl
import threading
from typing import Any

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.protobuf.json_format import MessageToJson, ParseError

from lbsync.core.plan import Verb
from lbsync.gce import library
from lbsync.gce.transport import Deletion, MemberChange, Mutation
from lbsync.net.adapter import RoutedAdapter
from lbsync.net.failures import explain
from lbsync.util.reply import Reply


class _Adapter(RoutedAdapter):
    """Releases the Mutator's lock while it waits for Compute, so that another thread can encode."""

    def __init__(self, lock: threading.Lock, tls: ssl.SSLContext, connections: int) -> None:
        super().__init__(tls, connections)
        self._lock = lock

    def send(self, *args: Any, **kwargs: Any) -> requests.Response:
        self._lock.release()
        try:
            response = super().send(*args, **kwargs)
            _ = response.content  # Else the body would be waited for later, with the lock held.
            return response
        finally:
            self._lock.acquire()


class Mutator:
    """Blocking, and safe to share between threads.

    A lock lets one thread at a time into the library, which encodes in Python. Without it a wave of large
    writes could starve the event loop for so long that the Lease is lost.

    Only `*_unary` methods are called: the library's Operation helper ignores the endpoint and polls Google.
    """

    def __init__(self, endpoint: str, tls: ssl.SSLContext, *, connections: int) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._adapter = _Adapter(self._lock, tls, connections)
        self._target_pools = self._client(library.TargetPoolsClient)

    def send(self, mutation: Mutation, headers: dict[str, str], silence: float) -> Reply:
        """Raises TimeoutError when Compute says nothing for `silence` seconds."""
        with self._lock:
            return self._send(mutation, headers, silence)

    def drop_connections(self) -> None:
        """Later calls open new ones. Calls under way go on."""
        self._adapter.close()

    def _send(self, mutation: Mutation, headers: dict[str, str], silence: float) -> Reply:
        call = self._change(mutation) if isinstance(mutation, MemberChange) else self._deletion(mutation)
        try:
            operation = call(retry=None, timeout=silence, metadata=list(headers.items()))
        except GoogleAPICallError as error:
            return Reply(error.response.status_code, error.response.content, error.response.headers)
        except requests.ReadTimeout as error:
            raise TimeoutError from error
        except (requests.RequestException, ParseError, UnicodeDecodeError) as error:
            raise ConnectionError(explain(error)) from error
        return Reply(200, MessageToJson(library.Operation.pb(operation), indent=None).encode())

    def _change(self, change: MemberChange) -> Any:
        if change.verb is Verb.ADD:
            method, kind = self._target_pools.add_instance_unary, library.AddInstanceTargetPoolRequest
        else:
            method, kind = (
                self._target_pools.remove_instance_unary,
                library.RemoveInstanceTargetPoolRequest,
            )
        request = kind(
            project=change.location.project,
            region=change.location.region,
            target_pool=change.target_pool,
            request_id=change.request_id,
        )
        # Filling the protobuf itself skips a Python wrapper for each of up to 1,000 instances.
        body = getattr(kind.pb(request), f"target_pools_{change.verb}_instance_request_resource")
        for url in change.instance_urls():
            body.instances.add(instance=url)
        return functools.partial(method, request)

    def _deletion(self, deletion: Deletion) -> Any:
        kind, field = {
            "forwardingRules": (library.ForwardingRulesClient, "forwarding_rule"),
            "targetPools": (library.TargetPoolsClient, "target_pool"),
            "firewalls": (library.FirewallsClient, "firewall"),
        }[deletion.collection]
        request = {
            "project": deletion.location.project,
            field: deletion.name,
            "request_id": deletion.request_id,
        }
        if deletion.regional:
            request["region"] = deletion.location.region
        return functools.partial(self._client(kind).delete_unary, request)

    def _client(self, kind: Any) -> Any:
        # The token comes with each call, so that reads and writes share one set of credentials.
        transport = kind.get_transport_class("rest")(host=self._endpoint, credentials=AnonymousCredentials())
        session = transport._session
        session._refresh_status_codes = ()  # Else it repeats a call after a 401, outside the budget.
        self._adapter.install(session)
        return kind(transport=transport)
