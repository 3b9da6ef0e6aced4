import pytest

from lbsync.core.problem import Problem
from lbsync.kube.objects import lease
from lbsync_fakes.world import World
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time


def a_lease(namespace="default", name="lbsync", mark=None, **spec):
    annotations = {} if mark is None else {lease.PAUSE_MARK: mark}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"kind": "Lease", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("mark", "paused", "since"),
    [
        (None, False, None),
        ("false", False, None),
        ("", True, None),
        ("true", True, None),
        ("2027-01-15", True, None),
        ("2027-01-15T08:00:00Z", True, 1_800_000_000),
    ],
)
def test_any_mark_but_false_pauses(mark, paused, since):
    state = lease.state_of(a_lease(mark=mark))

    assert (state.paused, state.paused_since) == (paused, since)


def test_a_lease_is_held_for_its_duration_and_never_without_a_holder():
    spec = {"renewTime": lease.micro_time(100), "leaseDurationSeconds": 15}
    state = lease.state_of(a_lease(holderIdentity="one", **spec))

    assert (state.held(114), state.held(115)) == (True, False)
    assert not lease.state_of(a_lease(holderIdentity="", **spec)).held(101)


def test_a_whole_second_still_has_six_decimals():
    assert lease.micro_time(1_800_000_000) == "2027-01-15T08:00:00.000000Z"


@on_virtual_time
async def test_the_lease_is_found_in_any_namespace_and_several_need_a_choice():
    world = World()
    kube = clients_for(world).kube
    world.cluster.put(a_lease("kube-node-lease", "some-node"))
    world.cluster.put(a_lease("ops"))
    assert (await lease.find_lease(kube, None)).namespace == "ops"

    world.cluster.put(a_lease("lab"))
    with pytest.raises(Problem, match=r"lab and ops.*--lease-namespace"):
        await lease.find_lease(kube, None)
    assert (await lease.find_lease(kube, "lab")).namespace == "lab"


@on_virtual_time
async def test_pausing_never_makes_a_lease():
    world = World()

    with pytest.raises(Problem, match='no Lease "lbsync" in namespace "default"'):
        await lease.set_paused(clients_for(world).kube, "default", 0)
    assert world.cluster.list("leases") == []
