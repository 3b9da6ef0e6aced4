"""Running a command: its connections, its deadline, and how it ends."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

import click
import structlog

from lbsync.cli import open_files
from lbsync.cli.exit_codes import Exit
from lbsync.cli.options import Settings
from lbsync.cli.output import streams, terminal
from lbsync.core.problem import Problem
from lbsync.gce import http as gce_transport
from lbsync.gce.api import Api
from lbsync.gce.budget import Budget
from lbsync.kube import http as kube_transport
from lbsync.kube.audited import AuditedTransport
from lbsync.kube.client import Kube
from lbsync.kube.objects.reviews import user_name
from lbsync.state.clients import Clients
from lbsync.telemetry import audit
from lbsync.util.wording import span

log = structlog.get_logger()

_WHO_AM_I = 3.0


@contextlib.asynccontextmanager
async def open_kube(settings: Settings) -> AsyncIterator[Kube]:
    open_files.require(0)
    async with kube_transport.connect(settings.source) as transport:
        if (audit_log := audit.current()) is None:
            yield Kube(transport)
        else:
            kube = Kube(AuditedTransport(transport))
            audit_log.actor["kubernetesUser"] = await user_name(kube.once(_WHO_AM_I))
            yield kube


@contextlib.asynccontextmanager
async def open_gce(settings: Settings, *, writes: bool = False) -> AsyncIterator[Api]:
    in_flight = open_files.operations_that_fit(settings.max_in_flight) if writes else settings.max_in_flight
    budget = Budget(
        writes_per_minute=settings.writes_per_minute,
        reads_per_minute=settings.reads_per_minute,
        max_in_flight=in_flight,
    )
    async with gce_transport.connect(settings.compute_endpoint, writes=writes) as transport:
        yield Api(transport, budget)


@contextlib.asynccontextmanager
async def open_clients(settings: Settings, *, writes: bool = False) -> AsyncIterator[Clients]:
    """Without `writes`, Compute cannot be changed through it."""
    async with open_kube(settings) as kube, open_gce(settings, writes=writes) as gce:
        yield Clients(kube, gce, settings.project, settings.region)


@contextlib.asynccontextmanager
async def open_cluster(settings: Settings, gce: Api) -> AsyncIterator[Clients]:
    """Adds the cluster to a connection to Compute that is open already."""
    async with open_kube(settings) as kube:
        yield Clients(kube, gce, settings.project, settings.region)


@dataclass(slots=True)
class Stop:
    """Whether, and why, a block was cut short."""

    timed_out: bool = False
    interrupted: bool = False
    signal: int | None = None

    def __bool__(self) -> bool:
        return self.timed_out or self.interrupted


@contextlib.asynccontextmanager
async def stoppable(timeout: float | None) -> AsyncIterator[Stop]:
    """Ends the block quietly at the timeout, on Ctrl-C, SIGTERM or a hang-up. The Stop says which."""
    stop, loop = Stop(), asyncio.get_running_loop()
    deadline = asyncio.timeout(timeout)
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signals.append(signal.SIGHUP)

    def interrupt(number: int) -> None:
        stop.interrupted, stop.signal = True, number
        if not deadline.expired():
            deadline.reschedule(loop.time())

    try:
        async with deadline:
            for number in signals:
                loop.add_signal_handler(number, interrupt, number)
            yield stop
    except TimeoutError:
        if not deadline.expired():
            raise
        stop.timed_out = not stop.interrupted
    finally:
        for number in signals:
            loop.remove_signal_handler(number)


async def within_timeout(settings: Settings, work: Coroutine[Any, Any, int]) -> int:
    """For a command that has nothing to show unless it finishes."""
    async with stoppable(settings.timeout) as stop:
        return await work
    raise cut_short(settings, stop)


async def until_stopped(server: Awaitable[object]) -> int:
    """Runs a server until a signal. A failure is logged, so that it reaches Cloud Logging whole."""
    try:
        async with stoppable(None) as stop:
            await server
    except Problem as problem:
        log.error(problem.cause, remedy=problem.remedy)
        return Exit.FAILED
    except Exception:
        log.exception("A task has died, which is a bug")
        return Exit.FAILED
    log.info("Stopped")
    return Exit.INTERRUPTED if stop.signal in (signal.SIGINT, signal.SIGHUP) else Exit.OK


def cut_short(settings: Settings, stop: Stop) -> BaseException:
    if stop.interrupted:
        return KeyboardInterrupt()
    return Problem(
        f"There was no whole answer within {span(settings.timeout)}.",
        "Check that the API server and Compute can be reached, or raise --timeout.",
    )


def finish(main: Coroutine[Any, Any, int], *, json: bool = False) -> NoReturn:
    """Runs a command to its exit code. A Problem becomes one short message."""
    try:
        code = _run(main)
    except Problem as problem:
        code = Exit.FAILED
        terminal.tell(("Error: ", "bold red"), problem.cause)
        if problem.remedy:
            terminal.tell(problem.remedy)
        if json:
            terminal.document("Error", {"cause": problem.cause, "remedy": problem.remedy})
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
        terminal.tell("Interrupted.")
    _leave(code)


def _run(main: Coroutine[Any, Any, int]) -> int:
    try:
        with _audit_log():
            return asyncio.run(main)
    except MemoryError:
        raise Problem("There is not enough memory.", "Raise this process's limit on memory.") from None
    finally:
        main.close()  # In case it never began.


def _audit_log() -> contextlib.AbstractContextManager[object]:
    """It is opened before the command begins, so that a bad path is an error before any change."""
    context = click.get_current_context()
    if not (path := context.params.get("audit_log")):
        return contextlib.nullcontext()
    return audit.recording(audit.open_audit_log(path, context.info_name or "", time.time))


def _leave(code: int) -> NoReturn:
    for thread in threading.enumerate():
        if thread.name.startswith("compute"):
            thread.join(0.2)
            if thread.is_alive():
                # It waits for an answer that nobody will read, and a normal exit would wait with it.
                os._exit(streams.deliver(code))
    sys.exit(int(code))
