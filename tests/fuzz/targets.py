"""Each parser with the property that must hold for any bytes. Nothing here needs atheris."""

import contextlib
import json
import math
import zlib
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from lbsync.cli.values import parse_duration
from lbsync.core.names import parse_member, parse_provider_id
from lbsync.core.problem import Problem
from lbsync.gce.groups import parse_group
from lbsync.guard import objects
from lbsync.guard.terraform import parse_plan
from lbsync.kube.framing import BrokenStream, Framer
from lbsync.kube.objects import records
from lbsync.util.decoding import UNREADABLE
from lbsync.webhook.review import AdmissionDecision, Answer, parse_review, render_review
from tests.fuzz import seeds


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


def _loads(data):
    """The standard library's reading, as a second opinion. It takes all that msgspec takes, depth aside."""
    text = data if isinstance(data, str) else bytes(data).decode(errors="replace")
    return json.loads(text, parse_int=float)


def _dig(value, *path):
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _readable(problem):
    assert problem.cause.isprintable(), problem.cause
    assert len(problem.cause) < 1000


def _framed(chunks):
    framer, events = Framer(), []
    try:
        for chunk in chunks:
            for event in framer.feed(chunk):
                events.append((event.type, bytes(event.object)))
    except BrokenStream:
        return events, "broken"
    return events, "cut" if framer.mid_line else "whole"


def watch(data):
    """Where the bytes are cut changes nothing, no line is lost, and every object becomes a true record."""
    size = zlib.crc32(data) % 200 + 1
    events, ending = _framed([data])
    assert (events, ending) == _framed(data[at : at + size] for at in range(0, len(data), size))
    assert ending == "broken" or len(events) == sum(bool(line.strip()) for line in data.split(b"\n")[:-1])
    for _, raw in events:
        key = records.identify(raw).key
        with contextlib.suppress(*UNREADABLE):
            node = records.node(raw, key)
            assert node.vm is None or f"/{node.vm.zone}/{node.vm.name}" in _dig(
                _loads(raw), "spec", "providerID"
            )
        with contextlib.suppress(*UNREADABLE):
            assert records.service(raw, key).uid == _dig(_loads(raw), "metadata", "uid")
        with contextlib.suppress(*UNREADABLE):
            endpoints = records.endpoint_slice(raw, key, lambda _: True).endpoints
            assert len(endpoints) == len(_dig(_loads(raw), "endpoints") or ())


def admission(data):
    """A short Problem, or a request whose uid is echoed. Only the annotation itself breaks the glass."""
    try:
        request = parse_review(data)
    except Problem as problem:
        return _readable(problem)
    response = json.loads(render_review(request.uid, Answer(AdmissionDecision.UNKNOWN, "why")))["response"]
    assert (response["uid"], response["allowed"]) == (request.uid, False)
    for raw in (request.old_object, request.object):
        if objects.breaks_glass(raw):
            with contextlib.suppress(RecursionError):
                assert _dig(_loads(raw), "metadata", "annotations", objects.ALLOW_DELETE) == "true"
        try:
            objects.parse_scale(raw)
            declared = objects.parse_object(request.kind, raw) if request.kind in objects.KINDS else None
        except Problem as problem:
            _readable(problem)
            continue
        if declared:
            assert declared.target.name
            assert not (declared.other_cloud and declared.target.vms)
            assert all(place.project and place.region for place in declared.target.places)
    return None


def plans(data):
    """A short Problem, or every node pool that the plan deletes."""
    try:
        removals = parse_plan(data)
    except Problem as problem:
        return _readable(problem)
    with contextlib.suppress(UnicodeDecodeError, RecursionError):
        text = data.decode().strip(" \t\r\n\x1a")
        for entry in _loads(text).get("resource_changes") or ():
            counts = entry["type"] == "google_container_node_pool" and entry.get("mode") != "data"
            if counts and "delete" in entry["change"]["actions"]:
                before = entry["change"]["before"]
                abandoned = (before.get("deletion_policy") or "").upper() == "ABANDON"
                assert abandoned or before["name"] in {removal.target.name for removal in removals}
    return None


def urls(data):
    """What is read is what the last segments say, whatever host, version or project comes before them."""
    text = data.decode(errors="replace")
    if vm := parse_member(text):
        assert text.removesuffix("/").split("/")[-4:] == ["zones", vm.zone, "instances", vm.name]
        assert parse_member(f"https://compute.googleapis.com/compute/beta/projects/123/{text}") == vm
    if placed := parse_provider_id(text):
        project, vm = placed
        assert text.startswith(f"gce://{project}/{vm.zone}/{vm.name}")
        assert parse_member(f"zones/{vm.zone}/instances/{vm.name}") == vm
    with contextlib.suppress(ValueError):
        group = parse_group(text)
        assert tuple(text.strip().removesuffix("/").split("/")[-5::2]) == group
        assert group.location.region


_SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "h": 3600, "d": 86400}


def durations(data):
    """A ValueError, or a bounded time that agrees with an exact sum made without a regular expression."""
    text = data.decode(errors="replace")
    try:
        seconds = parse_duration(text)
    except ValueError:
        return
    numbers = "".join(" " if c.isalpha() else c for c in text).split()
    units = "".join(c if c.isalpha() else " " for c in text).split()
    exact = sum(Fraction(number) * _SECONDS[unit] for number, unit in zip(numbers, units, strict=True))
    assert math.isclose(seconds, exact)
    assert 0 < seconds <= 366 * 86400


TARGETS = {
    "watch": Target(watch, seeds.watches()),
    "admission": Target(admission, seeds.reviews()),
    "plans": Target(plans, seeds.plans()),
    "urls": Target(urls, seeds.URLS),
    "durations": Target(durations, seeds.DURATIONS),
}
