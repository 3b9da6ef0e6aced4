"""Credentials over time, and plugins as the programs that they are."""

import asyncio
import contextlib
import json
import os
import pty
import ssl
import sys
from pathlib import Path

import pytest

from lbsync.core.problem import Problem
from lbsync.kube import http
from lbsync.kube.auth import credentials, plugin
from lbsync.kube.auth.credentials import ClusterSource
from lbsync_fakes.front import serve
from lbsync_fakes.served import served, write_kubeconfig
from lbsync_fakes.wire import Response
from tests.daemon.replicas import process, small_world
from tests.support.authority import Authority
from tests.support.command import ended, eventually, started
from tests.support.relay import listening

V1 = "client.authentication.k8s.io/v1"
PRINT = f"""printf '{{"apiVersion": "{V1}", "kind": "ExecCredential", "status": %s}}' """
TOKEN = PRINT + """'{"token": "minted"}'"""


def shell(script, **more):
    return {"exec": {"apiVersion": V1, "command": "sh", "args": ["-c", script], **more}}


def edit(path, user, **cluster):
    document = json.loads(Path(path).read_text())
    document["users"][0]["user"] = user
    document["clusters"][0]["cluster"] |= cluster
    Path(path).write_text(json.dumps(document))
    return ClusterSource([Path(path)])


class Echo:
    """Answers with the request's headers, or with 401 for one token."""

    refused = "nothing"

    async def handle(self, request):
        status = 401 if request.headers.get("authorization") == f"Bearer {self.refused}" else 200
        return Response(status, json.dumps(request.headers).encode())


async def headers_sent(transport):
    return json.loads((await transport.request("GET", "/version", {})).body)


@contextlib.asynccontextmanager
async def connected(tmp_path, user, model=None, **cluster):
    async with serve(model or Echo()) as url:
        source = edit(write_kubeconfig(tmp_path / "config", url), user, **cluster)
        async with http.connect(source) as transport:
            yield transport


async def test_a_password_and_disable_compression_reach_the_server(tmp_path):
    user = {"username": "a", "password": "b"}
    async with connected(tmp_path, user, **{"disable-compression": True}) as transport:
        sent = await headers_sent(transport)

    assert (sent["authorization"], sent["accept-encoding"]) == ("Basic YTpi", "identity")


async def test_credentials_do_not_cross_a_network_in_the_clear(tmp_path, logs):
    async with serve(Echo()) as proxy:
        path = write_kubeconfig(tmp_path / "config", "http://cluster.test")
        async with http.connect(
            edit(path, {"token": "a", "as": "reader"}, **{"proxy-url": proxy})
        ) as transport:
            sent = await headers_sent(transport)

    assert ("authorization" in sent, sent["impersonate-user"], len(logs)) == (False, "reader", 1)


async def test_a_pod_uses_its_service_account_and_rereads_a_token_that_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    server, token = Echo(), tmp_path / "token"
    token.write_text("old")
    async with (
        serve(server, ssl=Authority(tmp_path).server_context("cluster")) as url,
        http.connect(ClusterSource([tmp_path / "none"], in_cluster=url)) as transport,
    ):
        assert (await headers_sent(transport))["authorization"] == "Bearer old"
        server.refused = "old"
        assert (await transport.request("GET", "/version", {})).status == 401
        token.write_text("new")
        assert (await headers_sent(transport))["authorization"] == "Bearer new"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_token_and_certificate_files_saved_on_windows_read_like_clean_ones(tmp_path, encoding):
    authority = Authority(tmp_path)
    tls = authority.server_context("cluster")
    tls.load_verify_locations(authority.file)
    tls.verify_mode = ssl.CERT_REQUIRED

    def saved(name, text):
        (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
        return str(tmp_path / name)

    ca, certificate, key = (
        saved(f"saved-{number}", f"# Zoë's\n{Path(file).read_text()}")
        for number, file in enumerate([authority.file, *authority.issue("user")])
    )
    user = {"tokenFile": saved("token", "secret\n"), "client-certificate": certificate, "client-key": key}
    async with serve(Echo(), ssl=tls) as url:
        source = edit(write_kubeconfig(tmp_path / "config", url), user, **{"certificate-authority": ca})
        async with http.connect(source) as transport:
            assert (await headers_sent(transport))["authorization"] == "Bearer secret"


async def test_a_plugins_next_certificate_replaces_the_one_on_open_connections(tmp_path):
    authority, status = Authority(tmp_path), tmp_path / "status"
    tls = authority.server_context("cluster")
    tls.load_verify_locations(authority.file)
    tls.verify_mode = ssl.CERT_REQUIRED

    def issue(name):
        certificate, key = (file.read_text() for file in authority.issue(name))
        status.write_text(json.dumps({"clientCertificateData": certificate, "clientKeyData": key}))

    async def only_new(reader, writer):
        code = 200 if "new" in str(writer.get_extra_info("peercert")["subject"]) else 401
        while await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 %d OK\r\nContent-Length: 0\r\n\r\n" % code)

    issue("old")
    async with listening(only_new, tls) as port:
        path = write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{port}")
        source = edit(path, shell(f'{PRINT} "$(cat {status})"'), **{"certificate-authority": "ca.crt"})
        async with http.connect(source) as transport:
            assert (await transport.request("GET", "/version", {})).status == 401
            issue("new")
            assert (await transport.request("GET", "/version", {})).status == 200


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exec sleep 60", "did not end within"),
        ("head -c 3000000 /dev/zero", "printed more than 1 MiB"),
        (PRINT + "{}", "printed no token"),
        (PRINT + """'{"clientKeyData": "secret"}'""", "only one of a certificate and its key"),
        (PRINT + """'{"token": "secret", "expirationTimestamp": "soon"}'""", "expirationTimestamp"),
    ],
)
async def test_a_plugin_that_misbehaves_is_named(tmp_path, monkeypatch, script, message):
    if "sleep" in script:
        monkeypatch.setattr(plugin, "_DEADLINE", 0.1)
    with pytest.raises(Problem, match=f'credential plugin "sh" failed.*{message}') as caught:
        async with connected(tmp_path, shell(script)):
            pass
    assert "secret" not in str(caught.value)


@pytest.mark.slow
async def test_a_login_prompt_is_shown_while_the_plugin_waits_and_our_stdin_is_not_its(tmp_path):
    done = tmp_path / "logged-in"
    script = (
        f"printf 'Enter ABC at login.test: ' >&2; cat >&2; until [ -e {done} ]; do sleep 0.1; done; {TOKEN}"
    )
    async with served(small_world()[0], tmp_path) as env:
        edit(env["KUBECONFIG"], shell(script))
        async with started("status", env=env) as running:
            await running.stderr.readuntil(b"Enter ABC at login.test: ")
            done.touch()
            result = await ended(running, b"a plan")

    assert (result.code, result.err) == (0, "")


@pytest.mark.slow
async def test_an_interactive_plugin_gets_the_terminal(tmp_path):
    world, (keyboard, terminal) = small_world()[0], pty.openpty()
    world.cluster.faults.tokens = {"typed"}
    script = f"""[ -t 2 ] && read -r word && {PRINT} "{{\\"token\\": \\"$word\\"}}" """
    async with served(world, tmp_path) as env:
        edit(env["KUBECONFIG"], shell(script, interactiveMode="Always"))
        os.write(keyboard, b"typed\n")
        running = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "lbsync", "status", env=os.environ | env, stdin=terminal, stderr=terminal
        )
        assert await running.wait() == 0
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.slow
async def test_a_plugin_that_takes_6_seconds_does_not_stop_the_leader(tmp_path):
    world, nodes, keys = small_world(latency=0.1)
    runs = tmp_path / "runs"
    runs.touch()
    script = tmp_path / "plugin.py"
    script.write_text(f"""
import datetime, json, time
time.sleep(6)
expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=25)
status = {{"token": "minted", "expirationTimestamp": expires.isoformat()}}
print(json.dumps({{"apiVersion": "{V1}", "status": status}}))
print(file=open({str(runs)!r}, "a"))
""")
    async with served(world, tmp_path) as env:
        edit(env["KUBECONFIG"], shell(f"exec {sys.executable} {script}"))
        async with process(env=env) as daemon:
            await daemon.says("Writing")
            await eventually(lambda: len(runs.read_text()) >= 2, 120)
            world.delete_node(nodes[0])
            await daemon.says("Removed members", times=len(keys))

            assert len(daemon.said("Writing")) == 1
            assert not daemon.said("Calls are held up")
