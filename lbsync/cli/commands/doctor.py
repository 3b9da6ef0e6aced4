"""`lbsync doctor`."""

import contextlib
import time

import click

from lbsync.cli.exit_codes import Exit
from lbsync.cli.options import Settings, option, pod_namespace, shared_options
from lbsync.cli.output import terminal
from lbsync.cli.output.commands import cluster_options
from lbsync.cli.output.doctor import doctor_json, show_doctor
from lbsync.cli.running import finish, open_gce, open_kube, stoppable
from lbsync.core.problem import Problem
from lbsync.doctor.examination import Examination, passes
from lbsync.doctor.facts import Setup
from lbsync.gce.credentials import GoogleCredentials
from lbsync.kube.client import Kube
from lbsync.util.wording import span


@click.command()
@option("--read-only", is_flag=True, help="This account is not meant to change anything.")
@shared_options()
def doctor(read_only: bool, settings: Settings) -> None:
    """Check access and set-up, and print each remedy. It changes nothing.

    Access is checked for the account that runs it. To check the daemon's, run it in the daemon's pod.
    It exits 1 when a check fails, or when something that a check needs could not be read.
    """
    finish(_run(settings, read_only=read_only), json=settings.json)


async def _run(settings: Settings, *, read_only: bool) -> int:
    async with contextlib.AsyncExitStack() as stack:
        examination = Examination()
        async with stoppable(settings.timeout) as stop:
            await examination.run(await _connect(settings, stack, read_only=read_only))
        examination.give_up(
            "Interrupted." if stop.interrupted else f"{span(settings.timeout)} was too short."
        )

    findings = examination.findings
    passed = passes(findings) and not stop
    if settings.json:
        terminal.document("Doctor", doctor_json(findings, passed=passed))
    else:
        show_doctor(findings)
    return Exit.INTERRUPTED if stop.interrupted else Exit.OK if passed else Exit.FAILED


async def _connect(settings: Settings, stack: contextlib.AsyncExitStack, *, read_only: bool) -> Setup:
    kube: Kube | Problem
    try:
        kube = await stack.enter_async_context(open_kube(settings))
    except Problem as problem:
        kube = problem
    return Setup(
        kube=kube,
        gce=await stack.enter_async_context(open_gce(settings)),
        sign_in=GoogleCredentials(settings.compute_endpoint).headers,
        wall_time=time.time,
        project=settings.project,
        region=settings.region,
        lease_namespace=settings.lease_namespace,
        pod_namespace=pod_namespace(),
        read_only=read_only,
        cluster_options=cluster_options,
    )
