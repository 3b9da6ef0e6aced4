import asyncio
import contextlib

from lbsync.core.model import Service
from lbsync.kube.objects.events import EventRecorder, Occurrence
from lbsync.util import tasks
from lbsync_fakes.world import World
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time

WEB = Service("default/web", "uid-of-web")


@contextlib.asynccontextmanager
async def posting():
    world = World()
    clients = clients_for(world)
    events = EventRecorder(clients.kube, clients.wall_time, instance="one")
    async with tasks.background(events.run()):
        yield events, world.cluster


def failure(message="It failed.", service=WEB):
    return Occurrence(service, "TargetPoolSyncFailed", message, warning=True)


def services(count):
    return [Service(f"default/web-{number}", f"uid-{number}") for number in range(count)]


@on_virtual_time
async def test_repeats_become_one_event_with_a_count_and_the_newest_message():
    async with posting() as (events, cluster):
        for number in range(100):
            events.note(failure(f"Failure {number}."))
            await asyncio.sleep(1)
        await asyncio.sleep(60)

    [event] = cluster.list("events")
    assert (event["count"], event["message"], event["type"]) == (100, "Failure 99.", "Warning")
    assert [call.verb for call in cluster.calls] == ["create", "patch", "patch"]


@on_virtual_time
async def test_a_flood_is_paced_and_a_warning_goes_ahead_of_it():
    async with posting() as (events, cluster):
        for service in services(1000):
            events.note(Occurrence(service, "MembersAdded", "Added."))
        events.note(failure())
        await asyncio.sleep(10)

    assert len(cluster.calls) <= 50
    assert cluster.calls[0].verb == "create"
    assert [it["reason"] for it in cluster.list("events") if it["type"] == "Warning"] == [failure().reason]


@on_virtual_time
async def test_of_a_backlog_past_the_limit_the_oldest_are_dropped():
    async with posting() as (events, cluster):
        for service in services(6000):
            events.note(failure(service=service))
        await asyncio.sleep(0.1)

    assert [it["involvedObject"]["name"] for it in cluster.list("events")] == ["web-1000"]


@on_virtual_time
async def test_a_long_message_is_cut_to_1024_bytes_between_characters():
    async with posting() as (events, cluster):
        events.note(failure("\N{SNOWMAN}" * 5000))
        await asyncio.sleep(1)

    assert cluster.list("events")[0]["message"] == "\N{SNOWMAN}" * 341


@on_virtual_time
async def test_an_event_that_has_expired_is_made_again():
    async with posting() as (events, cluster):
        events.note(failure())
        await asyncio.sleep(1)
        cluster.delete("events", cluster.names("events")[0])
        events.note(failure())
        await asyncio.sleep(61)

    assert [it["count"] for it in cluster.list("events")] == [2]


@on_virtual_time
async def test_an_event_is_posted_after_an_outage_and_dropped_after_a_denial():
    async with posting() as (events, cluster):
        cluster.faults.fail("create", "events", 503)
        cluster.faults.fail("create", "events", 403)
        for service in services(2):
            events.note(failure(service=service))
        await asyncio.sleep(600)

    assert [it["involvedObject"]["name"] for it in cluster.list("events")] == ["web-0"]
    assert len(cluster.calls) == 3


@on_virtual_time
async def test_an_event_that_is_answered_late_and_noted_again_meanwhile_is_not_doubled():
    async with posting() as (events, cluster):
        cluster.faults.latency = 5
        events.note(failure())
        await asyncio.sleep(1)
        events.note(failure())
        await asyncio.sleep(120)

    assert [it["count"] for it in cluster.list("events")] == [2]
