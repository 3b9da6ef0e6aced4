"""Running a kubeconfig's credential plugin as kubectl does."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator
from datetime import datetime

import msgspec

from lbsync.kube import errors
from lbsync.kube.auth.entries import ClusterEntry, ExecEntry
from lbsync.util.decoding import UNREADABLE
from lbsync.util.wording import clip, span

# For a plugin with nobody at the keyboard. A person may take as long as the command's --timeout allows.
_DEADLINE = 120.0
_MAX_OUTPUT = 2**20
_QUOTED = 300


class ExecStatus(msgspec.Struct, rename="camel"):
    """What a plugin hands over. The certificate and key are PEM."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    """A plugin's whole output."""

    api_version: str
    status: ExecStatus


class _PluginFailed(Exception):
    """Why a plugin gave no credential."""


def plugin_name(plugin: ExecEntry) -> str:
    return f'credential plugin "{clip(plugin.command)}"'


async def run_plugin(plugin: ExecEntry, cluster: ClusterEntry, authority: bytes) -> ExecStatus:
    """`authority` is the cluster's CA, from whichever field holds it."""
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise errors.Unauthorized(
            f'The kubeconfig\'s {plugin_name(plugin)} needs a terminal ("interactiveMode: Always").',
            "Run lbsync from a terminal, or use another context.",
        )
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    added = {it.name: it.value or "" for it in plugin.env} | {"KUBERNETES_EXEC_INFO": request.decode()}
    try:
        return _status(plugin, await _output(plugin, os.environ | added, interactive=interactive))
    except FileNotFoundError as error:
        gke = "gke-gcloud" in plugin.command and "Run `gcloud components install gke-gcloud-auth-plugin`."
        raise errors.Unauthorized(
            f"The kubeconfig's {plugin_name(plugin)} is not installed.",
            gke or clip(plugin.install_hint) or "Install it, or put it on PATH.",
        ) from error
    except (_PluginFailed, OSError, ValueError) as error:
        raise errors.Unauthorized(
            f"The kubeconfig's {plugin_name(plugin)} failed: {clip(str(error), 2 * _QUOTED).rstrip('. ')}.",
            "Run it by hand to see why; for GKE, `gcloud auth login` usually cures it.",
        ) from error


def _cluster_info(cluster: ClusterEntry, authority: bytes) -> dict[str, object]:
    extensions = {it.name: it.extension for it in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    given: dict[str, object] = {name: value for name, value in info.items() if value}
    return given | {"config": extensions.get("client.authentication.k8s.io/exec")}


async def _output(plugin: ExecEntry, environment: dict[str, str], *, interactive: bool) -> bytes:
    output, stderr_tail = b"", bytearray()
    with _forwarded_stderr(stderr_tail) as stderr:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )
        assert process.stdout is not None
        try:
            async with asyncio.timeout(None if interactive else _DEADLINE):
                while chunk := await process.stdout.read(_MAX_OUTPUT):
                    if len(output := output + chunk) > _MAX_OUTPUT:
                        raise _PluginFailed("it printed more than 1 MiB")
                code = await process.wait()
        except TimeoutError:
            raise _PluginFailed(f"it did not end within {span(_DEADLINE)}") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, TimeoutError):
                    process.kill()
                    async with asyncio.timeout(1):  # A child of its own may hold the pipe open.
                        await process.communicate()
    if code:
        raise _PluginFailed(f"process returned {code}. {stderr_tail.decode(errors='replace')}")
    return output


@contextlib.contextmanager
def _forwarded_stderr(stderr_tail: bytearray) -> Iterator[int | None]:
    """The plugin's stderr, where it prompts: our terminal, or a pipe that we pass on and keep the end of."""
    if os.isatty(2):
        yield None
        return
    loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()

    def pass_on() -> None:
        with contextlib.suppress(OSError, ValueError):
            chunk = os.read(reading, 2**16)
            stderr_tail[:] = (stderr_tail + chunk)[-_QUOTED:]
            print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)  # noqa: T201

    os.set_blocking(reading, False)
    loop.add_reader(reading, pass_on)
    try:
        yield writing
    finally:
        pass_on()
        loop.remove_reader(reading)
        os.close(reading)
        os.close(writing)


def _status(plugin: ExecEntry, output: bytes) -> ExecStatus:
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except UNREADABLE as error:
        raise _PluginFailed(f"its output is no ExecCredential ({error})") from error
    status = answer.status
    if answer.api_version != plugin.api_version:
        raise _PluginFailed(f"it answered with {answer.api_version}, not {plugin.api_version}")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise _PluginFailed("it printed only one of a certificate and its key")
    if not (status.token or status.client_key_data):
        raise _PluginFailed("it printed no token")
    return status
