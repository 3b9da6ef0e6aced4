"""Task groups that raise the first error itself, and not an ExceptionGroup."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, NoReturn, Self, TypeVar

T = TypeVar("T")


class Group:
    """Tasks that end with their block. The first error cancels the rest, and the block.

    Before Python 3.13, asyncio.TaskGroup loses a cancellation that meets a child's error, so that a caller
    who retries that error never stops. It also leaves its own cancellation counted, which breaks timeouts.
    anyio and the `taskgroup` backport lose that cancellation too. Drop this once 3.13 is the oldest Python.
    """

    def __init__(self, parent: asyncio.Task[Any]) -> None:
        self._parent = parent
        self._cancelling = parent.cancelling()
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._error: BaseException | None = None
        self._in_block = True
        self._aborted = self._interrupted = False

    def create_task(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self._tasks[task] = None
        task.add_done_callback(self._ended)
        if self._aborted:
            task.cancel()
        return task

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._in_block = False
        cancellation = error if isinstance(error, asyncio.CancelledError) else None
        if self._interrupted and self._parent.uncancel() <= self._cancelling:
            cancellation = None
        if error:
            self._abort()
        while self._tasks:
            try:
                await asyncio.wait(self._tasks)
            except asyncio.CancelledError as another:
                cancellation = another
                self._abort()
        if outcome := cancellation or self._error:
            raise outcome from outcome.__cause__

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if task.cancelled() or (error := task.exception()) is None or self._aborted:
            return
        self._error = error
        self._abort()
        if self._in_block:
            self._interrupted = True
            self._parent.cancel()

    def _abort(self) -> None:
        if not self._aborted:
            self._aborted = True
            for task in self._tasks:
                task.cancel()


def group() -> Group:
    parent = asyncio.current_task()
    assert parent is not None
    return Group(parent)


@contextlib.asynccontextmanager
async def background(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs `jobs` for as long as the block does. If one fails, the block fails with its error."""
    async with group() as tasks:
        running = [tasks.create_task(job) for job in jobs]
        yield
        for task in running:
            task.cancel()


async def gather(*jobs: Coroutine[Any, Any, T]) -> list[T]:
    """All results, in order. The first error cancels the rest."""
    async with group() as tasks:
        running = [tasks.create_task(job) for job in jobs]
    return [task.result() for task in running]


async def forever(*jobs: Coroutine[Any, Any, object]) -> NoReturn:
    """Runs jobs that have no end, until one fails."""
    await gather(*jobs)
    raise RuntimeError("endless jobs came to an end")


async def wait_event(wake: asyncio.Event, seconds: float | None = None) -> None:
    """Sleeps until `wake` is set or the time is up, and clears it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
    wake.clear()


async def uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Runs `work` to its end even if the caller is cancelled. A second cancellation does stop it."""
    begun = asyncio.create_task(work)
    try:
        await asyncio.shield(begun)
    except asyncio.CancelledError:
        await asyncio.gather(begun, return_exceptions=True)
        raise
