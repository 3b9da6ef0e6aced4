"""Counting a repair's writes, and showing how far it is."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from rich import progress as bars

from lbsync.cli.output import terminal
from lbsync.core.plan import Verb
from lbsync.sync.listener import Listener, Write
from lbsync.util import clock

_SECONDS_BETWEEN_LINES = 5.0


class Tally(Listener):
    """Counts writes, and shows them as a bar on a terminal or as a line now and then elsewhere."""

    def __init__(self) -> None:
        self.writes = 0
        self.members: Counter[Verb] = Counter()
        self.changed: set[str] = set()
        self._expected = 0
        self._bar: tuple[bars.Progress, bars.TaskID] | None = None
        self._printed_at = 0.0

    @contextlib.contextmanager
    def showing(self, expected_writes: int) -> Iterator[None]:
        self._expected, self._printed_at = expected_writes, clock.now()
        if not (expected_writes and terminal.can_redraw()):
            yield
            return
        columns = (
            bars.SpinnerColumn(),
            "Writing",
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
        )
        with bars.Progress(
            *columns, console=terminal.console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            self._bar = bar, bar.add_task("", total=expected_writes)
            yield

    def wrote(self, write: Write) -> None:
        self.writes += 1
        self.members[write.step.verb] += len(write.step.members)
        self.changed.add(write.target_pool)
        total = max(self._expected, self.writes)
        if self._bar:
            bar, task = self._bar
            bar.update(task, completed=self.writes, total=total)
        elif clock.now() - self._printed_at > _SECONDS_BETWEEN_LINES:
            self._printed_at = clock.now()
            terminal.tell(f"{self.writes:,} of {total:,} writes done")
