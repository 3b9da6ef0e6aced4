"""Which certificates a connection trusts."""

import os
import re
import ssl
from pathlib import Path
from typing import Any

from lbsync.core.problem import Problem
from lbsync.util.text import decode_text
from lbsync.util.wording import clip

# OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR.
_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE")


class _ClientContext(ssl.SSLContext):
    """A context that can override the server name. The SOCKS connector drops aiohttp's option for that."""

    server_name = ""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def client_context(
    authority: bytes | None = None, *, server_name: str = "", verify: bool = True
) -> ssl.SSLContext:
    """Trusts only `authority`, as PEM. Without one: the system's CAs and those that variables name."""
    # Not create_default_context: from Python 3.13 that refuses a CA without key identifiers.
    context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As for kubectl, a CA need not be a root.
    context.server_name = server_name
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority is not None:
        # `ssl` takes only ASCII, and the comments between certificates may hold anything.
        context.load_verify_locations(cadata=re.sub(r"[^\x00-\x7f]", "", decode_text(authority, "replace")))
    else:
        context.load_default_certs()
        for variable in _BUNDLES:
            if bundle := os.environ.get(variable):
                _load_bundle(context, variable, Path(bundle))
    return context


def plain_context() -> ssl.SSLContext:
    """For plain HTTP. It trusts nobody, which saves loading the system's CAs."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _load_bundle(context: ssl.SSLContext, variable: str, bundle: Path) -> None:
    try:
        context.load_verify_locations(**{"capath" if bundle.is_dir() else "cafile": str(bundle)})
    except OSError as error:
        why = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise Problem(
            f"The CA bundle {clip(str(bundle))} cannot be loaded: {why}.", f"Correct or unset {variable}."
        ) from error
