"""Orphans and their deletion, as text and as JSON."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from lbsync.cli.output import terminal
from lbsync.core.finding import Finding
from lbsync.orphans.model import NOUNS, Component, Orphan
from lbsync.orphans.removal import ORDER, DeletionState, OrphanDeletion
from lbsync.orphans.report import deletion_findings, orphan_findings
from lbsync.orphans.survey import Survey
from lbsync.util.wording import clip, count, span, summarize_names


def show_survey(found: Survey) -> None:
    listed = list(found.orphans.values())
    if not listed:
        project, region = found.location
        which = "the target pools that could be read" if found.doubts() else "the target pools"
        terminal.say(f'No orphan is among {which} in project "{project}", region "{region}".')
        return
    show_orphans(listed)
    if proven := sum(orphan.proven for orphan in listed):
        terminal.say(f"{count(proven, 'proven orphan')}: delete with `lbsync orphans --delete`.")
    _mention_unproven(found)


def _mention_unproven(found: Survey) -> None:
    if unproven := sum(not orphan.proven for orphan in found.orphans.values()):
        terminal.say(
            f"{count(unproven, 'unproven orphan')}: make sure that no cluster's Service uses it, "
            "then delete with `lbsync orphans --delete NAME`."
        )


def show_orphans(listed: Collection[Orphan]) -> None:
    header = ["NAME", "STATUS", "AGE", "ADDRESS", "FORMER SERVICE", "PARTS"]
    terminal.table(header, [orphan_row(orphan) for orphan in listed])
    terminal.say()
    for finding in orphan_findings(listed):
        terminal.say((f"{summarize_names(finding.names)}: ", "yellow"), finding.message)
    if absent := [name for orphan in listed for name in orphan.absent_firewalls]:
        terminal.say(
            f"Not in this project: {count(len(absent), 'firewall')} ({summarize_names(absent)}). "
            "Under Shared VPC, firewalls are in the host project, where lbsync does not look."
        )


def orphan_row(orphan: Orphan) -> list[str]:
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


def show_deletions(found: Survey, deletions: Sequence[OrphanDeletion], *, named: bool) -> None:
    done = [deletion.orphan for deletion in deletions if deletion.state is DeletionState.DELETED]
    terminal.say(f"Deleted {count(len(done), 'load balancer')}." if deletions else "Nothing was deleted.")
    for finding in deletion_findings(deletions):
        advice = finding.message or finding.remedy
        terminal.say(
            (f"{finding.code.capitalize()}: ", "bold red"), f"{summarize_names(finding.names)}. {advice}"
        )
    if absent := [name for orphan in done for name in orphan.absent_firewalls]:
        terminal.say("Under Shared VPC, set HOST_PROJECT and delete their firewalls there:")
        terminal.say(
            "  gcloud compute firewall-rules delete ", shlex.join(absent), ' --project "${HOST_PROJECT:?}"'
        )
    if not named:
        _mention_unproven(found)


def survey_json(found: Survey) -> dict[str, Any]:
    project, region = found.location
    return {
        "project": project,
        "region": region,
        "unreadableZones": found.unreadable_zones,
        "notChecked": [doubt_line(doubt) for doubt in found.doubts()],
        "orphans": [_entry(orphan) for orphan in found.orphans.values()],
    }


def deletions_json(found: Survey, deletions: Sequence[OrphanDeletion]) -> dict[str, Any]:
    return survey_json(found) | {"deletions": [_deletion(deletion) for deletion in deletions]}


def doubt_line(doubt: Finding) -> str:
    return f"{doubt.message} {doubt.remedy}".strip()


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


def _deletion(deletion: OrphanDeletion) -> dict[str, Any]:
    return {
        "name": deletion.orphan.name,
        "state": deletion.state.value,
        "reason": deletion.reason or None,
        "deleted": _parts(deletion.deleted),
    }


def _parts(parts: Collection[Component]) -> list[dict[str, str]]:
    ordered = sorted(parts, key=lambda part: (ORDER.index(part.kind), part.name))
    return [{"kind": part.kind, "name": part.name} for part in ordered]
