"""`lbsync pause` and `lbsync resume`: the daemon's stop button."""

import time

import click

from lbsync.cli.exit_codes import Exit
from lbsync.cli.options import Settings, shared_options
from lbsync.cli.output import terminal
from lbsync.cli.running import finish, open_kube, within_timeout
from lbsync.daemon.pause import until_halted
from lbsync.kube.objects import lease
from lbsync.util.times import format_time


@click.command()
@shared_options(audited=True)
def pause(settings: Settings) -> None:
    """Halt all of the daemon's changes until `lbsync resume`. Returns once it can begin no other.

    The mark is on the daemon's Lease, so it outlasts a failover and a restart. Google's controller goes on.
    """
    finish(within_timeout(settings, _mark(settings, paused=True)), json=settings.json)


@click.command()
@shared_options(audited=True)
def resume(settings: Settings) -> None:
    """Let a paused daemon go on. It reads everything afresh before it writes."""
    finish(within_timeout(settings, _mark(settings, paused=False)), json=settings.json)


async def _mark(settings: Settings, *, paused: bool) -> int:
    async with open_kube(settings) as kube:
        state = await lease.find_lease(kube, settings.lease_namespace)
        if changed := state.paused != paused:
            state = await lease.set_paused(kube, state.namespace, time.time() if paused else None)
        if paused:
            await until_halted(kube, state)
    since = state.paused_since and format_time(state.paused_since)
    leader = state.holder if state.held(time.time()) else None
    if settings.json:
        body = {"namespace": state.namespace, "paused": state.paused, "pausedSince": since}
        terminal.document("Pause" if paused else "Resume", body | {"changed": changed, "leader": leader})
        return Exit.OK
    daemon = f'daemon in namespace "{state.namespace}"'
    if not changed:
        already = f"has been paused since {since}" if since else "is already paused"
        terminal.say(f"The {daemon} {already if paused else 'is not paused'}.")
    elif paused:
        terminal.say(f"Paused the {daemon}. Operations that it has begun will still finish.")
        terminal.say("Run `lbsync resume` to let it go on.")
    else:
        terminal.say(f"Resumed the {daemon}.")
    if leader is None:
        terminal.say("No replica holds the Lease now; this applies to the next that does.")
    return Exit.OK
