"""The writes to one target pool: one at a time, each planned when its turn comes."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import structlog

from lbsync.core.brake import Hold
from lbsync.core.model import Service
from lbsync.core.plan import Plan, Priority, Step, Verb
from lbsync.gce import errors
from lbsync.gce.budget import Waiter
from lbsync.gce.records import Operation
from lbsync.gce.transport import MemberChange
from lbsync.gce.writer import Writer
from lbsync.sync.listener import Listener, Write
from lbsync.sync.member_backoff import MemberBackoff
from lbsync.sync.planner import Planner
from lbsync.sync.scheduling import not_before
from lbsync.sync.turns import Turns
from lbsync.util import clock, tasks
from lbsync.util.backoff import Backoff
from lbsync.util.wording import summarize_names

log = structlog.get_logger()

_FEW_SURVIVORS = 3
_RETRY = Backoff(0.5, 60.0, jitter=0.5)
# Waiting for someone else's operation to end is no failure, but each try costs a write.
_BUSY = Backoff(8.0, 8.0, jitter=7 / 8)
_BYSTANDERS_WAIT = 10.0


@dataclass(frozen=True, slots=True)
class ReconcileOptions:
    """How a controller's reconcilers behave."""

    debounce: float = 0.0
    """Seconds that a change which is not urgent waits for others to join it."""
    max_failures: int | None = None
    """Failures in a row after which a target pool is given up, and a denial ends the run. None: never."""
    may_write: Callable[[], bool] = lambda: True
    """Asked just before each write is sent."""
    force: bool = False
    """Make the removals that the brake would hold."""
    left_to_another: Callable[[Service], bool] = lambda _: False
    """Whether another writer is seeing to this Service's target pool, so that we only wait."""


@dataclass(frozen=True, slots=True)
class TargetPoolStatus:
    """How a controller's work on one target pool stands."""

    plan: Plan
    """From the newest state, less the members that are set aside."""
    writing: Write | None = None
    error: errors.ComputeError | None = None
    """Why the target pool is still wrong, if Compute has refused."""
    gave_up: bool = False


class _Withdrawn(Exception):
    """The write is no longer wanted, or no longer allowed."""


class Reconciler:
    """Brings one target pool to its desired members, and recovers from whatever fails on the way."""

    def __init__(
        self, name: str, service: Service, planner: Planner, options: ReconcileOptions, listener: Listener
    ) -> None:
        self.name = name
        self._service = service
        self.writing: Write | None = None
        """From the first attempt until the outcome is known."""
        self._error: errors.ComputeError | None = None
        self._drifted_since: float | None = None
        self._planner = planner
        self._cache = planner.cache
        self._options = options
        self._listener = listener
        self._member_backoff = self._new_member_backoff("")
        self._waiter = Waiter(Priority.BACKGROUND)
        self._turns = Turns()
        self._accepted: Step | None = None
        """The step whose operation is being waited for."""
        self._unseen: Operation | None = None
        """Our operation, when the wait for it has failed."""
        self._chosen_from: Plan | None = None
        self._priority = Priority.BACKGROUND
        """That of the newest plan."""
        self._nudge = asyncio.Event()
        self._failures = 0
        self._writer = Writer(
            planner.cache.compute,
            self._waiter,
            lambda: self.writing.for_the_audit_log() if self.writing else {},
        )
        self._reported_hold: Hold | None = None
        self._had_living = False

    @property
    def gave_up(self) -> bool:
        return self._options.max_failures is not None and self._failures >= self._options.max_failures

    @property
    def wake_at(self) -> float | None:
        """When a member that was set aside is due for another try."""
        return self._member_backoff.next_release()

    def status(self) -> TargetPoolStatus | None:
        plan = self._plan()
        return TargetPoolStatus(plan, self.writing, self._error, self.gave_up) if plan else None

    def reconcile(self) -> Plan | None:
        """Plans from the newest state, reports what is new, and moves our place in the queue."""
        pool = self._cache.pools.items.get(self.name)
        if pool and pool.id != self._member_backoff.pool_id:
            self._member_backoff = self._new_member_backoff(pool.id)
        plan = self._plan()
        if plan is None:
            self._drifted_since = self._error = None
            return None
        self._service = plan.service
        had_living, self._had_living = self._had_living, plan.living > 0
        if had_living and not plan.living and plan.deferred & plan.missing:
            # The Service has just gone down, which is worth one more try.
            self._member_backoff.reset(plan.missing)
            return self.reconcile()
        # The wait for an operation is as urgent as the write that must follow it.
        ahead = (self._accepted and self._plan(after=self._accepted)) or plan
        self._turns.note(ahead)
        self._waiter.reprioritize(*self._turns.standing(ahead), cluster_policy=not plan.service.local)
        if plan.steps and not self.writing:
            if (step := self._turns.choose(plan)) is not plan.steps[0]:
                plan = replace(plan, steps=(step,))
            if undone := self._member_backoff.undone(plan.steps[0]):
                self._log.warning(
                    "Another writer has undone our change",
                    members=summarize_names([vm.name for vm in undone]),
                )
                self._listener.conflict(self.name, self._service, undone)
                return self.reconcile()
        self._priority = plan.priority
        if plan.steps:
            self._nudge.set()
        self._report(plan)
        return plan

    async def run(self) -> None:
        """Until nothing is left to do."""
        if self.name in self._cache.pools.operations:
            await self._recover(None)
        while (plan := self.reconcile()) and plan.steps and not self.gave_up:
            if (delay := self._delay(plan)) > 0:
                self._nudge.clear()
                await tasks.wait_event(self._nudge, delay)
            elif not self._may_write():
                await asyncio.sleep(0.5)
            else:
                await self._apply()

    def _plan(self, after: Step | None = None) -> Plan | None:
        set_aside = self._member_backoff.set_aside()
        return self._planner.plan(self.name, set_aside, replaced=self._turns.replaced, after=after)

    def _delay(self, plan: Plan) -> float:
        since = self._drifted_since or 0.0
        return not_before(plan, self._cache, since=since, debounce=self._options.debounce) - clock.now()

    def _may_write(self) -> bool:
        return self._options.may_write() and not self._options.left_to_another(self._service)

    def _new_member_backoff(self, pool_id: str) -> MemberBackoff:
        cache = self._cache
        return MemberBackoff(pool_id, lambda vm: cache.desired.verdict(vm))

    def _next_step(self) -> tuple[Plan, Step]:
        plan = self.reconcile()
        if plan is None or not plan.steps:
            raise _Withdrawn
        return plan, self._member_backoff.narrow(plan.steps[0])

    async def _apply(self) -> None:
        failure: errors.ComputeError | None = None
        try:
            try:
                await self._write()
            except _Withdrawn:
                pass
            except errors.ComputeError as error:
                failure = error
            if failure or self._writer.outcome_unknown:
                await self._recover(failure)
        finally:
            self._writer.release()
        self.writing = None

    async def _write(self) -> None:
        operation = await self._writer.submit(self._choose, on_throttled=self._drop_write)
        write, plan = self.writing, self._chosen_from
        assert write is not None
        assert plan is not None
        self._turns.sent(write.step)
        with self._cache.pools.writing(self.name, write.step.members):
            self._accepted = write.step
            try:
                self.reconcile()
                await self._writer.wait(operation)
            finally:
                self._accepted = None
                self._unseen = operation if self._writer.outcome_unknown else None
            self._cache.wrote(self.name, write.step)
        self._turns.wrote(write.step, plan)
        self._member_backoff.wrote(write.step)
        self._failures = 0
        self._log.info(
            "Added members" if write.step.verb is Verb.ADD else "Removed members",
            count=len(write.step.members),
            members=summarize_names([vm.name for vm in write.step.members], 3),
            reason=",".join(verdict.code for verdict in write.reasons),
            priority=write.step.priority.name.lower(),
        )
        self._listener.wrote(write)

    def _drop_write(self) -> None:
        self.writing = None

    async def _choose(self) -> MemberChange:
        """The write to make, now that our turn has come. Raises _Withdrawn if there is none."""
        granted = self._waiter.priority
        plan, step = self._next_step()
        try:
            if await self._confirm_survivors(step):
                plan, step = self._next_step()
        except errors.ComputeError:
            self._writer.outcome_unknown = True
            raise _Withdrawn from None
        # A token granted to an urgent step may come from a reserve that is not for a lesser one.
        if granted.urgent and self._waiter.priority > granted:
            raise _Withdrawn
        if not self._may_write() or self._delay(plan) > 0:
            raise _Withdrawn
        self._chosen_from, self._unseen = plan, None
        self.writing = Write(self.name, self._service, step, self._cache.desired.by_verdict(step.members))
        self._listener.sent(self.writing)
        location = self._cache.compute.location
        return MemberChange(location, self.name, step.verb, step.members, confirm=self._confirm)

    async def _confirm_survivors(self, step: Step) -> bool:
        """Before a removal that leaves few VMs, reads them again: the brake must not count on an old read.

        Returns whether it has read anything, and so whether the step must be planned again.
        """
        cache = self._cache
        pool, existing = cache.pools.items.get(self.name), cache.desired.existing
        if not pool or step.verb is not Verb.REMOVE or step.members.isdisjoint(existing):
            return False
        if len(survivors := step.after(pool.members) & existing) > _FEW_SURVIVORS:
            return False
        await tasks.gather(
            cache.pools.reread(self.name, self._waiter), cache.vms.confirm(survivors, self._waiter.priority)
        )
        return True

    def _confirm(self) -> None:
        """Raises _Withdrawn unless the newest state still calls for all of the write in hand.

        A write can wait for a thread, a token or a retry after it is chosen, while the world moves on.
        """
        write, plan = self.writing, self._planner.plan(self.name)
        if write is None or plan is None or not self._may_write():
            raise _Withdrawn
        members = write.step.members
        called_for = members <= (plan.missing if write.step.verb is Verb.ADD else plan.extra)
        if not called_for or (plan.hold and not members.isdisjoint(plan.hold.members)):
            raise _Withdrawn

    async def _recover(self, error: errors.ComputeError | None) -> None:
        """Learns how the target pool really stands. Nothing is written to it before that."""
        self._check_fatal(error)
        self.reconcile()  # These reads are as urgent as the write that they hold up.
        before = self._cache.pools.items.get(self.name)
        while not self.gave_up:
            priority = self._priority
            try:
                await self._catch_up()
                break
            except errors.ComputeError as another:
                self._check_fatal(another)
                await self._back_off(another, priority)
        if error is None or self.gave_up:
            return
        write, after = self.writing, self._cache.pools.items.get(self.name)
        self.writing = None
        if write and before and (not after or (before.members ^ after.members) & write.step.members):
            return  # Our write took effect after all, or another writer's did.
        if write and isinstance(error, errors.Rejected):
            at_fault = self._member_backoff.rejected(write.step, error.detail)
            self._cache.vms.recheck(at_fault or write.step.members)
            if at_fault == write.step.members and self._chosen_from:
                self._turns.settled(write.step, self._chosen_from)
            if not at_fault and not self._failures:
                return  # One search for a bad instance goes at full speed; more would starve the others.
        if write and not isinstance(error, errors.Busy):
            self._turns.failed(write.step)
        await self._back_off(error, self._chosen_from.priority if self._chosen_from else self._priority)

    async def _catch_up(self) -> None:
        """Waits for the operations that are running on the target pool, ours or another's, and reads it."""
        pools, compute = self._cache.pools, self._cache.compute
        if self._writer.outcome_unknown:
            # Without this we could send a second mutation while the first still runs.
            if self._unseen:
                pools.note_operation(self.name, self._unseen)
            else:
                await pools.load_operations_of(self.name, self._waiter)
            self._writer.outcome_unknown, self._unseen = False, None
        operations = pools.operations.get(self.name, ())
        for operation in operations:
            try:
                await compute.finished(operation, self._waiter)
            except errors.Rejected as error:
                self._log.info("Cannot wait for an unfinished operation", error=error.cause)
            except errors.ComputeError:
                self._writer.outcome_unknown = True  # The list of operations will show when it has ended.
                raise
        self._writer.release()
        await pools.reread(self.name, self._waiter)
        pools.forget_operations(self.name, operations)

    def _check_fatal(self, error: errors.ComputeError | None) -> None:
        if isinstance(error, errors.ComputeDenied) and self._options.max_failures is not None:
            raise error

    async def _back_off(self, error: errors.ComputeError, priority: Priority) -> None:
        """`priority` is what the plan had when the failed attempt began."""
        if isinstance(error, errors.Busy):
            await self._sleep(_BUSY.delay(1), priority)
            return
        self._failures += 1
        self._error = error
        self._log.warning("Cannot update a target pool", error=error.cause, failures=self._failures)
        self._listener.failed(self.name, self._service, error)
        # One bad instance, now set aside, is no reason to keep the others waiting.
        rejected = isinstance(error, errors.Rejected)
        if not self.gave_up and not (self._failures == 1 and rejected):
            longest = _BYSTANDERS_WAIT if rejected and self._member_backoff.has_bystanders else _RETRY.longest
            await self._sleep(min(_RETRY.delay(self._failures), longest), priority)

    async def _sleep(self, seconds: float, priority: Priority) -> None:
        """Ends early once the plan is more urgent than `priority`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._priority >= priority:
                    await tasks.wait_event(self._nudge)

    def _report(self, plan: Plan) -> None:
        if (held := plan.held) and held != self._reported_hold:
            names = summarize_names([vm.name for vm in held.members], 3)
            self._log.warning("The brake holds a removal", members=names, reason=held.reason.value)
            self._listener.held(plan)
        self._reported_hold = held
        since, self._drifted_since = self._drifted_since, plan.drifted_since(self._drifted_since, clock.now())
        if since is not None and plan.in_sync:
            self._listener.synced(self.name, self._service, clock.now() - since)
            self._error, self._failures = None, 0

    @property
    def _log(self) -> structlog.typing.FilteringBoundLogger:
        bound: structlog.typing.FilteringBoundLogger = log.bind(
            service=self._service.key, target_pool=self.name
        )
        return bound
