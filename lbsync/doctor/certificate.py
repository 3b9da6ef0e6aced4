"""The webhook's certificate, judged as the API server would judge it."""

import base64
import contextlib
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from lbsync.core.finding import Severity
from lbsync.util.wording import span

# Whatever renews a certificate does so well before this share of its life is left.
_OVERDUE = 0.1


def parse(encoded: str) -> list[x509.Certificate]:
    """The certificates in base64-encoded PEM. Empty if that cannot be read."""
    try:
        return x509.load_pem_x509_certificates(base64.b64decode(encoded))
    except (ValueError, x509.InvalidVersion):
        return []


def valid_at(certificates: list[x509.Certificate], now: float) -> list[x509.Certificate]:
    when = datetime.fromtimestamp(now, UTC)
    return [c for c in certificates if c.not_valid_before_utc <= when <= c.not_valid_after_utc]


def check_certificate(
    chain: list[x509.Certificate], trusted: list[x509.Certificate], host: str, now: float
) -> tuple[Severity, str]:
    if not chain:
        return Severity.FAILED, "cannot be read"
    leaf = chain[0]
    if (left := leaf.not_valid_after_utc.timestamp() - now) < 0:
        return Severity.FAILED, f"expired {span(-left)} ago"
    if not valid_at([leaf], now):
        return Severity.FAILED, "is not valid yet"
    if not {host, f"*.{host.partition('.')[2]}"} & _names(leaf):
        return Severity.FAILED, f"is not for {host}"
    path = _path(leaf, valid_at(chain[1:], now), valid_at(trusted, now))
    if not path:
        return Severity.FAILED, "is not signed by any authority in the caBundle"
    first = min(path, key=lambda certificate: certificate.not_valid_after_utc)
    left = first.not_valid_after_utc.timestamp() - now
    if left < (first.not_valid_after_utc - first.not_valid_before_utc).total_seconds() * _OVERDUE:
        return Severity.WARNING, f"is trusted for only {span(left)} more, and should have been renewed"
    return Severity.OK, f"is trusted for {span(left)} more"


def _names(leaf: x509.Certificate) -> set[str]:
    with contextlib.suppress(x509.ExtensionNotFound, ValueError):
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return {name.lower() for name in names.get_values_for_type(x509.DNSName)}
    return set()


def _path(
    leaf: x509.Certificate, intermediates: list[x509.Certificate], trusted: list[x509.Certificate]
) -> list[x509.Certificate]:
    """The chain from the leaf to a trusted certificate, or empty if there is none.

    The library's own verifier applies the web's rules, which the API server does not.
    """
    path = [leaf]
    for _ in range(len(intermediates) + 1):
        if path[-1] in trusted:
            return path
        issuer = next((c for c in (*trusted, *intermediates) if _issued(c, path[-1])), None)
        if issuer is None:
            break
        path.append(issuer)
    return path if path[-1] in trusted else []


def _issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
