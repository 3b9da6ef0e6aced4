"""`lbsync orphans`."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import click

from lbsync.cli import values
from lbsync.cli.exit_codes import Exit, worst
from lbsync.cli.options import Settings, option, shared_options
from lbsync.cli.output import terminal
from lbsync.cli.running import cut_short, finish, open_clients, stoppable
from lbsync.core.problem import Problem
from lbsync.orphans.model import NOUNS, Component, Orphan
from lbsync.orphans.removal import ORDER, DeletionState, OrphanDeletion, choose, remove
from lbsync.orphans.survey import NotAnOrphan, Survey, survey
from lbsync.state.clients import Clients
from lbsync.util.wording import clip, count, span, summarize_names

_EXITS = {
    DeletionState.DELETED: Exit.OK,
    DeletionState.UNFINISHED: Exit.DRIFT,
    DeletionState.REFUSED: Exit.REFUSED,
    DeletionState.FAILED: Exit.FAILED,
}


@click.command()
@click.argument("names", nargs=-1, type=values.CLOUD_NAME, metavar="[NAME]...")
@option("--delete", is_flag=True, help="Delete the proven orphans, or else just those that are named.")
@option("--yes", is_flag=True, help="Do not ask.")
@shared_options(audited=True)
def orphans(names: tuple[str, ...], delete: bool, yes: bool, settings: Settings) -> None:
    """List, and on request delete, load balancers on target pools that have outlived their Service.

    An unproven orphan could be a neighbouring cluster's, or still serve. It is deleted only when it is named.
    """
    if names and not delete:
        raise click.UsageError("Names say which orphans to delete. Give --delete too, or leave them out.")
    finish(_run(settings, names, delete=delete, yes=yes), json=settings.json)


async def _run(settings: Settings, names: Sequence[str], *, delete: bool, yes: bool) -> int:
    async with open_clients(settings, writes=delete) as clients:
        async with stoppable(settings.timeout) as stop:
            # Half the time, so that there is a list even where there are too many members to ask.
            found = await survey(clients, health_of=names or None, health_seconds=settings.timeout / 2)
        if stop:
            raise cut_short(settings, stop)
        for doubt in found.doubts():
            terminal.tell(str(doubt))
        # What is named is all that was asked for, so nothing can be missing from it.
        blind = Exit.FAILED if found.doubts() and not names else Exit.OK
        if not delete:
            _list(settings, found)
            return blind
        try:
            removals = choose(found, names)
        except NotAnOrphan as refusal:
            terminal.tell(("Refused: ", "bold red"), refusal.cause, " Nothing was deleted.")
            if settings.json:
                terminal.document("Error", {"cause": refusal.cause, "remedy": ""})
            return Exit.FAILED if found.unreadable_zones else Exit.REFUSED
        if removals:
            _agree(settings, found, removals, yes=yes)
        code = await _delete(settings, clients, removals)
        _summarize(settings, found, removals, named=bool(names))
        return code if code is Exit.INTERRUPTED else worst(blind, code)


def _agree(settings: Settings, found: Survey, removals: Sequence[OrphanDeletion], *, yes: bool) -> None:
    chosen = [removal.orphan for removal in removals]
    if settings.json:  # Stdout is for the one document.
        for orphan in chosen:
            terminal.tell("  ".join(_row(orphan)))
    else:
        _show(chosen)
    project = found.location.project
    try:
        agreed = terminal.confirm(f'Delete {count(len(chosen), "load balancer")} in "{project}"?', yes=yes)
    except click.Abort:
        raise KeyboardInterrupt from None
    if not agreed:
        raise Problem("Nothing was deleted.")


async def _delete(settings: Settings, clients: Clients, removals: Sequence[OrphanDeletion]) -> Exit:
    def progress(removal: OrphanDeletion) -> None:
        terminal.tell(f"{removal.orphan.name}: {removal.state}")

    async with stoppable(settings.timeout) as stop:
        try:
            await remove(clients, removals, progress)
        except Problem as problem:
            for removal in removals:
                if removal.state is DeletionState.UNFINISHED:
                    removal.state, removal.reason = DeletionState.FAILED, str(problem)
    return Exit.INTERRUPTED if stop.interrupted else worst(*(_EXITS[r.state] for r in removals))


def _list(settings: Settings, found: Survey) -> None:
    if settings.json:
        terminal.document("Orphans", _body(found))
        return
    listed = list(found.orphans.values())
    if not listed:
        project, region = found.location
        which = "the target pools that could be read" if found.doubts() else "the target pools"
        terminal.say(f'No orphan is among {which} in project "{project}", region "{region}".')
        return
    _show(listed)
    if proven := sum(orphan.proven for orphan in listed):
        terminal.say(f"{count(proven, 'proven orphan')}: delete with `lbsync orphans --delete`.")
    _mention_unproven(found)


def _mention_unproven(found: Survey) -> None:
    if unproven := sum(not orphan.proven for orphan in found.orphans.values()):
        terminal.say(
            f"{count(unproven, 'unproven orphan')}: make sure that no cluster's Service uses it, "
            "then delete with `lbsync orphans --delete NAME`."
        )


def _show(listed: Collection[Orphan]) -> None:
    header = ["NAME", "STATUS", "AGE", "ADDRESS", "FORMER SERVICE", "PARTS"]
    terminal.table(header, [_row(orphan) for orphan in listed])
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for orphan in listed:
        if not orphan.proven:
            notes[f"Unproven, as {orphan.evidence.value}"].append(orphan.name)
        if orphan.in_use:
            notes[f"Never deleted, as {orphan.in_use}"].append(orphan.name)
        else:
            for kept in orphan.kept:
                notes[f"Its {NOUNS[kept.kind]} {kept.name} {kept.reason}, and stays"].append(orphan.name)
    terminal.say()
    for note, names in notes.items():
        terminal.say((f"{summarize_names(names)}: ", "yellow"), f"{note}.")
    if absent := [name for orphan in listed for name in orphan.absent_firewalls]:
        terminal.say(
            f"Not in this project: {count(len(absent), 'firewall')} ({summarize_names(absent)}). "
            "Under Shared VPC, firewalls are in the host project, where lbsync does not look."
        )


def _row(orphan: Orphan) -> list[str]:
    kinds = Counter(part.kind for part in orphan.parts)
    parts = (NOUNS[k] if kinds[k] == 1 else count(kinds[k], NOUNS[k]) for k in ORDER if kinds[k])
    return [
        orphan.name,
        "proven" if orphan.proven else "unproven",
        "-" if orphan.age is None else span(round(orphan.age)),
        clip(orphan.address or "-", 45),
        clip(orphan.service or "-", 130),
        ", ".join(parts),
    ]


def _summarize(settings: Settings, found: Survey, removals: Sequence[OrphanDeletion], *, named: bool) -> None:
    if settings.json:
        terminal.document("Orphans", _body(found) | {"deletions": [_deletion(r) for r in removals]})
        return
    done = [removal.orphan for removal in removals if removal.state is DeletionState.DELETED]
    terminal.say(f"Deleted {count(len(done), 'load balancer')}." if removals else "Nothing was deleted.")
    others: defaultdict[tuple[DeletionState, str], list[str]] = defaultdict(list)
    for removal in removals:
        if removal.state is not DeletionState.DELETED:
            others[removal.state, removal.reason].append(removal.orphan.name)
    for (state, reason), names in others.items():
        advice = reason or "Run the same command again to finish."
        terminal.say((f"{state.capitalize()}: ", "bold red"), f"{summarize_names(names)}. {advice}")
    if absent := [name for orphan in done for name in orphan.absent_firewalls]:
        terminal.say("Under Shared VPC, set HOST_PROJECT and delete their firewalls there:")
        terminal.say(
            "  gcloud compute firewall-rules delete ", shlex.join(absent), ' --project "${HOST_PROJECT:?}"'
        )
    if not named:
        _mention_unproven(found)


def _body(found: Survey) -> dict[str, Any]:
    project, region = found.location
    return {
        "project": project,
        "region": region,
        "unreadableZones": found.unreadable_zones,
        "notChecked": [str(doubt) for doubt in found.doubts()],
        "orphans": [_entry(orphan) for orphan in found.orphans.values()],
    }


def _entry(orphan: Orphan) -> dict[str, Any]:
    return {
        "name": orphan.name,
        "proven": orphan.proven,
        "evidence": orphan.evidence.name.lower().replace("_", "-"),
        "ageSeconds": None if orphan.age is None else round(orphan.age),
        "address": orphan.address,
        "formerService": orphan.service,
        "members": orphan.members,
        "livingMembers": orphan.living,
        "parts": _parts(orphan.parts),
        "kept": [{"kind": kept.kind, "name": kept.name, "reason": kept.reason} for kept in orphan.kept],
        "inUse": orphan.in_use,
        "absentFirewalls": list(orphan.absent_firewalls),
    }


def _deletion(removal: OrphanDeletion) -> dict[str, Any]:
    return {
        "name": removal.orphan.name,
        "state": removal.state.value,
        "reason": removal.reason or None,
        "deleted": _parts(removal.deleted),
    }


def _parts(parts: Collection[Component]) -> list[dict[str, str]]:
    ordered = sorted(parts, key=lambda part: (ORDER.index(part.kind), part.name))
    return [{"kind": part.kind, "name": part.name} for part in ordered]
