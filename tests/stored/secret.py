"""The webhook's Secret in a form that can be committed: it holds no private key, and never expires.

A recording keeps the certificates and says what kind each key was. To use it, each certificate is signed
again with a new key of that kind and new dates. Names, extensions, lifetimes and the layout stay as recorded.
"""

import base64
import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
CURVES = {"secp256r1": ec.SECP256R1}
FORMATS = {"PRIVATE KEY": serialization.PrivateFormat.PKCS8}


def without_keys(secret):
    data = {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
    for name, text in data.items():
        if label := re.match(r"-----BEGIN (.*PRIVATE KEY)-----", text):
            key = serialization.load_pem_private_key(text.encode(), None)
            data[name] = {"format": label[1], "curve": key.curve.name}
    return secret | {"data": data}


def with_new_keys(recorded):
    data, replacements = dict(recorded["data"]), {}
    for name, kind in recorded["data"].items():
        if isinstance(kind, dict):
            key = ec.generate_private_key(CURVES[kind["curve"]]())
            data[name] = key.private_bytes(
                PEM, FORMATS[kind["format"]], serialization.NoEncryption()
            ).decode()
            certificate = data[name.removesuffix(".key") + ".crt"]
            replacements[certificate] = _signed_again(certificate, key)
    for old, new in replacements.items():
        data = {name: text.replace(old, new) for name, text in data.items()}
    return recorded | {
        "data": {name: base64.b64encode(text.encode()).decode() for name, text in data.items()}
    }


def _signed_again(text, key):
    old, start = x509.load_pem_x509_certificate(text.encode()), datetime.now(UTC) - timedelta(hours=1)
    end = start + (old.not_valid_after_utc - old.not_valid_before_utc)
    builder = x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), old.serial_number)
    for extension in old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    new = builder.not_valid_before(start).not_valid_after(end).sign(key, old.signature_hash_algorithm)
    return new.public_bytes(PEM).decode()
