"""`lbsync timeline`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import click

from lbsync.cli.exit_codes import Exit
from lbsync.cli.options import output_options
from lbsync.cli.output import terminal
from lbsync.cli.output.timeline import show_story, story_json
from lbsync.cli.running import Result, finish
from lbsync.core.problem import Problem
from lbsync.timeline.records import read_logs
from lbsync.timeline.story import tell_story
from lbsync.util.wording import clip, count, summarize_names


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@output_options
def timeline(files: tuple[str, ...], output: str) -> None:
    """Tell the story of an incident from audit logs: what happened when, and how long each Service was down.

    Each FILE was written by --audit-log; - is stdin. It reaches no cluster.
    """
    finish(_timeline(files), json=output == "json")


async def _timeline(files: Sequence[str]) -> Result:
    try:
        logs = read_logs(_opened(files))
    except OSError as error:
        raise Problem(f'Cannot read "{clip(str(error.filename or "-"))}": {error.strerror}.') from error
    if logs.damaged:
        lines = f"{count(len(logs.damaged), 'damaged line')} ({summarize_names(logs.damaged)})"
        terminal.tell(("Warning: ", "yellow"), f"Skipped {lines}.")
    if not logs.records:
        raise Problem(
            f"There is no audit record in {summarize_names(files)}.",
            "Give a file that --audit-log wrote. It stays empty until something changes.",
        )
    story = tell_story(logs.records)
    damaged = {"damagedLines": logs.damaged}
    return Result("Timeline", Exit.OK, lambda: story_json(story) | damaged, lambda: show_story(story))


def _opened(files: Sequence[str]) -> Iterator[tuple[str, BinaryIO]]:
    for name in files:
        if name == "-":
            yield "stdin", sys.stdin.buffer
        else:
            with Path(name).open("rb") as file:
                yield name, file
