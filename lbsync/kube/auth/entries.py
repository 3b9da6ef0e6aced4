"""A kubeconfig's cluster and user: each field of Kubernetes' reference, and the mixes kubectl refuses."""

import contextlib
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import field

_EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
# kubectl itself has dropped "gcp" and "azure".
_AUTH_PROVIDERS = ("oidc", "gcp")


def _check_exclusive(entry: msgspec.Struct, *pairs: tuple[str, str]) -> None:
    given = {it.encode_name for it in msgspec.structs.fields(entry) if getattr(entry, it.name)}
    for one, other in pairs:
        if {one, other} <= given:
            raise ValueError(f'"{one}" and "{other}" exclude each other')


class NamedExtension(msgspec.Struct, frozen=True):
    """Data that another program keeps in an entry."""

    name: str = ""
    extension: Any = None


class ClusterEntry(msgspec.Struct, frozen=True, rename="kebab"):
    """How to reach the API server."""

    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[NamedExtension, ...] = ()

    def __post_init__(self) -> None:
        _check_exclusive(
            self,
            ("certificate-authority", "certificate-authority-data"),
            ("certificate-authority", "insecure-skip-tls-verify"),
            ("certificate-authority-data", "insecure-skip-tls-verify"),
        )
        with contextlib.suppress(ValueError):
            url = urlsplit(self.server)
            plain = self.server.isprintable() and not set(self.server) & set(" ?#") and "@" not in url.netloc
            if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
                url.hostname.encode("idna")
                return
        raise ValueError('"server" is not a URL of the form https://HOST[:PORT][/PATH]')


class ExecEnvVar(msgspec.Struct, frozen=True):
    """A variable to add to a plugin's environment."""

    name: str
    value: str | None = None


class ExecEntry(msgspec.Struct, frozen=True, rename="camel"):
    """A credential plugin: a program that prints a token or a client certificate."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[ExecEnvVar, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"

    def __post_init__(self) -> None:
        if self.api_version not in _EXEC_VERSIONS:
            raise ValueError(f'"apiVersion" must be {" or ".join(_EXEC_VERSIONS)}')


class AuthProviderEntry(msgspec.Struct, frozen=True):
    """The older way to get a token, built into the client."""

    name: str
    config: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.name not in _AUTH_PROVIDERS:
            raise ValueError(f'the "auth-provider" "{self.name}" is not supported; use an "exec" plugin')


class UserEntry(msgspec.Struct, frozen=True, rename="kebab"):
    """Who we are to the API server, and whom we act as."""

    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    username: str = ""
    password: str = ""
    auth_provider: AuthProviderEntry | None = None
    exec: ExecEntry | None = None
    extensions: tuple[NamedExtension, ...] = ()

    def __post_init__(self) -> None:
        _check_exclusive(
            self,
            ("client-certificate", "client-certificate-data"),
            ("client-key", "client-key-data"),
            ("exec", "auth-provider"),
            *((token, basic) for token in ("token", "tokenFile") for basic in ("username", "password")),
        )
        if self.has_certificate and not (self.client_key or self.client_key_data):
            raise ValueError('a client certificate needs "client-key" or "client-key-data"')
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise ValueError('"as-uid", "as-groups" and "as-user-extra" need "as"')
        extras = (value for values in self.as_user_extra.values() for value in values)
        if not "".join((self.as_user, self.as_uid, *self.as_groups, *extras)).isprintable():
            raise ValueError('"as", or a field that goes with it, holds a line break or a control character')

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)
