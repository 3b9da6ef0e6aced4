"""The decision on one admission request. It needs no socket, so it also runs on virtual time."""

import asyncio
from dataclasses import dataclass, replace

import msgspec
import structlog

from lbsync.core.problem import Problem
from lbsync.guard import objects
from lbsync.guard.check import GuardOptions, examine
from lbsync.guard.objects import ALLOW_DELETE, Declared
from lbsync.guard.result import GuardResult, GuardVerdict
from lbsync.guard.target import Target
from lbsync.kube import errors
from lbsync.kube.client import Json
from lbsync.kube.objects import marks
from lbsync.kube.resources import Resource
from lbsync.state.clients import Clients
from lbsync.util import clock
from lbsync.util.wording import clip, count, span
from lbsync.webhook.reads import KEPT_FOR_RETRY, MayHaveJoined, StillChecking, WebhookReads
from lbsync.webhook.review import AdmissionDecision, AdmissionRequest, Answer

log = structlog.get_logger()

_CONTAINER_CLUSTERS = Resource("containerclusters", "container.cnrm.cloud.google.com", "v1beta1")
# Seconds before the deadline at which to stop waiting for backend services and answer with what is known.
_TO_ANSWER = 0.5
_OVERRIDE = f"To go ahead unchecked, annotate the object {ALLOW_DELETE}=true."
_TRY_LATER = "Try again in a minute, or give the webhook more --reads-per-minute."
_BROKEN_GLASS = Answer(
    AdmissionDecision.BREAK_GLASS,
    f"It is annotated {ALLOW_DELETE}.",
    (f"Not checked: it is annotated {ALLOW_DELETE}.",),
)


@dataclass(frozen=True, slots=True)
class AdmissionOptions:
    """The options of `lbsync webhook` that bear on a decision."""

    cluster: str | None
    remote: bool = False
    warn_only: bool = False
    drain_on_delete: bool = False
    ignored: tuple[str, ...] = ()


class Admission:
    """Decides admission requests, sharing its reads between them."""

    def __init__(self, clients: Clients, options: AdmissionOptions) -> None:
        self._kube = clients.kube
        self._options = options
        # An object may stand for a node pool that has no nodes, or that was never made.
        self._guard_options = GuardOptions(
            options.cluster, options.ignored, allow_empty=True, remote=options.remote
        )
        self._reads = WebhookReads(clients)
        self._told_to_retry: dict[Target, float] = {}
        """Node pools whose last request could not wait for its reads, and the time of that request."""
        self._marking: dict[str, asyncio.Task[str]] = {}

    async def close(self) -> None:
        for task in self._marking.values():
            task.cancel()
        await asyncio.gather(self._reads.close(), *self._marking.values(), return_exceptions=True)

    async def decide(self, request: AdmissionRequest, within: float, *, may_drain: bool = True) -> Answer:
        """Answers within `within` seconds. Any error becomes a refusal.

        Without `may_drain` the caller is not known to be the API server, and a refusal starts no drain.
        """
        deadline = clock.now() + within
        try:
            async with asyncio.timeout_at(deadline):
                outcome = await self._judge(request, clock.tick(), deadline - min(_TO_ANSWER, within / 4))
            answer = (
                outcome
                if isinstance(outcome, Answer)
                else await self._answer(request, outcome, deadline, may_drain)
            )
        except TimeoutError:
            too_slow = f"The target pools could not be read within {span(within)}. Try again."
            # Another request's groups can hold the whole budget.
            answer = _cannot_tell(str(StillChecking()) if self._reads.groups.busy else too_slow)
        except Problem as problem:
            answer = _cannot_tell(str(problem))
        except Exception:
            log.exception("An admission has failed, which is a bug")
            answer = _cannot_tell("lbsync met a bug; see its log.")
        if self._options.warn_only and not answer.allowed:
            return Answer(AdmissionDecision.WARNED, answer.reason, (f"Would refuse: {answer.reason}",))
        return answer

    async def _judge(self, request: AdmissionRequest, arrived: int, deadline: float) -> Answer | GuardResult:
        declared = await self._node_pool_at_risk(request)
        if isinstance(declared, Answer):
            return declared
        if declared.other_cloud:
            return _allow("Its nodes are not on GCE.")
        if self._options.remote and declared.lists_vms and not declared.target.vms:
            return _allow("It has no VMs.")
        return await self._examine(await self._with_cluster(declared), arrived, deadline)

    async def _examine(self, target: Target, arrived: int, deadline: float) -> GuardResult:
        """Checks the node pool.

        A cached read can justify a refusal, but allowing the request needs a read that began after it
        arrived.

        The exception is a retry after "still checking", which may reuse reads of NEGs that its nodes cannot
        have joined since.
        """
        oldest = clock.now() - KEPT_FOR_RETRY
        self._told_to_retry = {key: when for key, when in self._told_to_retry.items() if when > oldest}
        is_retry = target in self._told_to_retry
        try:
            source = self._reads.since(0, deadline=deadline, is_retry=is_retry)
            result = await examine(target, source, self._guard_options)
            if result.verdict not in (GuardVerdict.REFUSED, GuardVerdict.UNKNOWN) and source.oldest < arrived:
                source = self._reads.since(arrived, deadline=deadline, is_retry=is_retry)
                result = await examine(target, source, self._guard_options)
        except asyncio.CancelledError:
            # Time is up. The groups may have taken the budget that the other reads were waiting for.
            self._told_to_retry[target] = clock.now()
            raise
        if isinstance(result.problem, StillChecking | MayHaveJoined):
            self._told_to_retry[target] = clock.now()
        else:
            self._told_to_retry.pop(target, None)
        return result

    async def _node_pool_at_risk(self, request: AdmissionRequest) -> Declared | Answer:
        """The node pool that the request would delete or scale to zero, or the answer if there is none."""
        kind, old, new = request.kind, request.old_object, request.object
        if kind not in objects.KINDS:
            unknown = f"{clip(kind[1], 60)}.{clip(kind[0], 80)} is not a kind that lbsync guards."
            return Answer(AdmissionDecision.ALLOWED, unknown, (unknown,))
        if request.operation == "DELETE":
            if objects.breaks_glass(old):
                return _BROKEN_GLASS
            declared = objects.parse_object(kind, old)
            return _allow("The real node pool is kept.") if declared.kept else declared
        if request.operation != "UPDATE" or request.sub_resource not in ("", "scale"):
            return _allow("It takes no node away.")
        if request.sub_resource:
            if objects.parse_scale(old) == 0 or objects.parse_scale(new) != 0:
                return _allow("It is not scaled to zero.")
            # A Scale holds neither the VMs nor the annotations.
            resource = Resource(kind[1], kind[0], request.resource.version)
            whole = msgspec.json.encode(await self._get(resource, request.name, request.namespace))
            return _BROKEN_GLASS if objects.breaks_glass(whole) else objects.parse_object(kind, whole)
        if objects.breaks_glass(new):
            return _BROKEN_GLASS
        before, after = objects.parse_object(kind, old), objects.parse_object(kind, new)
        if before.size == 0 or after.size != 0 or after.observed_only:
            return _allow("It is not scaled to zero.")
        return before

    async def _with_cluster(self, declared: Declared) -> Target:
        """The target, with its cluster's real name.

        Config Connector may refer to a ContainerCluster object, whose name can differ from its cluster's.
        """
        target = declared.target
        if declared.cluster_object is None or self._options.remote:
            return target
        namespace, name = declared.cluster_object
        try:
            return target.in_cluster(
                objects.cluster_name(await self._get(_CONTAINER_CLUSTERS, name, namespace))
            )
        except (errors.KubeNotFound, errors.Forbidden) as error:
            # The object's name is only a guess at the cluster's. With no cluster set, the node pool is
            # checked as ours unless its VMs say otherwise, and is never drained on the guess.
            if name == self._options.cluster:
                return target.in_cluster(name) if target.groups else target
            return target.in_cluster(name) if isinstance(error, errors.KubeNotFound) else target

    async def _get(self, resource: Resource, name: str, namespace: str) -> Json:
        if not (name and resource.version):
            raise Problem("The request does not say which object it is for.")
        return await self._kube.get(resource, name, namespace or None)

    async def _answer(
        self, request: AdmissionRequest, result: GuardResult, deadline: float, may_drain: bool
    ) -> Answer:
        if isinstance(result.problem, MayHaveJoined):
            remedy = _TRY_LATER if result.remote else f"Run `{result.drain_command}`, then delete it."
            refusal = Answer(AdmissionDecision.UNKNOWN, f"{result.message} {remedy} {_OVERRIDE}")
        elif result.verdict is GuardVerdict.UNKNOWN:
            return Answer(
                AdmissionDecision.UNKNOWN, " ".join(filter(None, (result.message, result.remedy, _OVERRIDE)))
            )
        elif result.verdict is GuardVerdict.REFUSED:
            override = [_OVERRIDE] if result.clearance.stranded else []
            reason = " ".join((result.message, *result.notes, result.remedy, *override))
            refusal = Answer(AdmissionDecision.REFUSED, reason)
        else:
            return Answer(AdmissionDecision.ALLOWED, result.message, tuple(result.warnings))
        # Anyone may be told of a drain that has been asked for already.
        may_drain = may_drain or all(map(marks.requested, result.nodes))
        drains = may_drain and self._options.drain_on_delete and not self._options.warn_only
        # A node pool of the same name in another cluster must never drain this cluster's nodes.
        if (
            drains
            and request.operation == "DELETE"
            and not request.dry_run
            and result.proven
            and result.nodes
        ):
            return replace(refusal, reason=f"{result.message} {await self._drain(result, deadline)}")
        return refusal

    async def _drain(self, result: GuardResult, deadline: float) -> str:
        """Requests a drain, and returns a message on its progress.

        Marking a large node pool outlasts a request, so it runs in a background task that retries share.
        """
        name = result.target.name
        if name not in self._marking:
            self._marking[name] = asyncio.create_task(self._mark(result))
            self._marking[name].add_done_callback(lambda _: self._marking.pop(name))
        done, _ = await asyncio.wait([self._marking[name]], timeout=max(0, deadline - clock.now()))
        return done.pop().result() if done else "Its nodes are being marked for a drain."

    async def _mark(self, result: GuardResult) -> str:
        if unmarked := [node.name for node in result.nodes if not marks.requested(node)]:
            try:
                await marks.request_drain(self._kube, unmarked)
            except Problem as problem:
                return f"It could not be marked for a drain. {problem.cause} {result.remedy}"
        if others := result.manual_steps:
            return f"The lbsync daemon is draining it. {others}"
        nodes = count(len(result.nodes), "node")
        return (
            f"The lbsync daemon is draining its {nodes}. Try again later; their Events say what holds it up."
        )


def _allow(reason: str) -> Answer:
    return Answer(AdmissionDecision.ALLOWED, reason)


def _cannot_tell(why: str) -> Answer:
    return Answer(
        AdmissionDecision.UNKNOWN,
        f"Cannot tell whether load balancers list this node pool. {why} {_OVERRIDE}",
    )
