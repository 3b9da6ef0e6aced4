"""The methods that only read: VMs and their groups, places and quotas, operations, permissions."""

import zlib

from lbsync_fakes.compute import errors, quotas
from lbsync_fakes.compute.balancer import NODE_TAG
from lbsync_fakes.compute.exchange import Backend, Exchange
from lbsync_fakes.compute.links import API, Vm, last_part
from lbsync_fakes.compute.operations import Operation
from lbsync_fakes.compute.records import STOCK, Json


def list_instances(call: Exchange) -> Json:
    """Google's own controller also finds the hidden VMs: it is what puts them in target pools."""
    backend = call.backend
    names = (
        vm[1] for vm in backend.vms if vm[0] == call.zone and (call.caller == STOCK or backend.shows(vm))
    )
    return call.page(names, lambda name: _instance(backend, (call.zone, name)))


def list_all_instances(call: Exchange) -> Json:
    """Leaves out a lost zone, and still succeeds."""
    backend, lost = call.backend, call.backend.faults.lost_zones
    vms = {"/".join(vm): vm for vm in backend.vms if vm[0] not in lost and backend.shows(vm)}
    answer = call.page(vms, lambda key: _instance(backend, vms[key]))
    by_zone: Json = {}
    for instance in answer.get("items", ()):
        by_zone.setdefault(f"zones/{last_part(instance['zone'])}", {"instances": []})["instances"].append(
            instance
        )
    return (
        answer | {"items": by_zone} | ({"unreachables": [f"zones/{z}" for z in sorted(lost)]} if lost else {})
    )


def get_instance(call: Exchange) -> Json:
    if not call.backend.shows((call.zone, call.name)):
        raise errors.not_found(call.path)
    return _instance(call.backend, (call.zone, call.name))


def list_groups(call: Exchange) -> Json:
    names = (name for zone, name in call.backend.instance_groups if zone == call.zone)
    return call.page(names, lambda name: _group(call, name))


def get_group(call: Exchange) -> Json:
    return _group(call, call.name)


def list_managed_instances(call: Exchange) -> Json:
    backend = call.backend

    def render(name: str) -> Json:
        vm = call.zone, name
        status = backend.vms[vm]
        return {
            "name": name,
            "instance": backend.member_url(vm),
            "instanceStatus": status,
            "currentAction": "NONE",
        }

    return call.page((name for _, name in _managed(call, call.name)), render, under="managedInstances")


def list_zones(call: Exchange) -> Json:
    return call.page(call.backend.zones, lambda zone: _zone(call.backend, zone))


def get_zone(call: Exchange) -> Json:
    return _zone(call.backend, call.zone)


def get_region(call: Exchange) -> Json:
    backend = call.backend
    zones = [f"{call.region}-{letter}" for letter in "bcd"] if call.is_elsewhere else backend.zones
    return {
        "kind": "compute#region",
        "name": call.region,
        "status": "UP",
        "zones": [f"{API}projects/{backend.project}/zones/{zone}" for zone in zones],
        "quotas": [
            _quota(metric, backend.quotas[metric], 0 if call.is_elsewhere else count(backend))
            for metric, count in quotas.OF_REGION.items()
        ],
        "selfLink": API + call.path,
    }


def get_project(call: Exchange) -> Json:
    backend = call.backend
    return {
        "kind": "compute#project",
        "name": backend.project,
        "quotas": [
            _quota(metric, backend.quotas[metric], count(backend))
            for metric, count in quotas.OF_PROJECT.items()
        ],
        "selfLink": API + call.path,
    }


def list_operations(call: Exchange) -> Json:
    known = call.backend.operations.by_name
    names = (name for name, operation in known.items() if _is_in_scope(call, operation))
    if call.wants_newest_first:
        # Ids rise with time, and a page token must keep its place while newer operations arrive.
        known = {f"{2**64 - int(known[name].fields['id']):020}": known[name] for name in names}
        return call.page(known, lambda key: known[key].fields)
    return call.page(names, lambda name: known[name].fields)


def get_operation(call: Exchange) -> Json:
    return _operation(call).fields


async def wait_for_operation(call: Exchange) -> Json:
    backend, operation = call.backend, _operation(call)
    if backend.chance.random() >= backend.faults.early_wait_rate:
        await backend.operations.wait(operation)
    return operation.fields


def held_permissions(call: Exchange) -> Json:
    held = call.backend.permissions
    granted = [asked for asked in call.body().get("permissions", ()) if held is None or asked in held]
    return {"permissions": granted} if granted else {}


def _instance(backend: Backend, vm: Vm) -> Json:
    zone = f"{API}projects/{backend.project}/zones/{vm[0]}"
    return {
        "kind": "compute#instance",
        "id": str(zlib.crc32("/".join(vm).encode())),
        "name": vm[1],
        "zone": zone,
        "status": backend.vms[vm],
        "machineType": f"{zone}/machineTypes/e2-standard-4",
        "tags": {"items": [NODE_TAG]},
        "labels": backend.vm_labels,
        "selfLink": f"{zone}/instances/{vm[1]}",
    }


def _managed(call: Exchange, group: str) -> list[Vm]:
    if (call.zone, group) not in call.backend.instance_groups:
        raise errors.not_found(call.path)
    return [vm for vm in call.backend.instance_groups[call.zone, group] if vm in call.backend.vms]


def _group(call: Exchange, name: str) -> Json:
    zone = f"{API}projects/{call.backend.project}/zones/{call.zone}"
    return {
        "kind": "compute#instanceGroupManager",
        "name": name,
        "zone": zone,
        "baseInstanceName": name.removesuffix("-grp"),
        "targetSize": len(_managed(call, name)),
        "instanceGroup": f"{zone}/instanceGroups/{name}",
        "selfLink": f"{zone}/instanceGroupManagers/{name}",
    }


def _zone(backend: Backend, zone: str) -> Json:
    project = f"{API}projects/{backend.project}"
    return {
        "kind": "compute#zone",
        "name": zone,
        "status": "UP",
        "region": f"{project}/regions/{zone.rpartition('-')[0]}",
        "selfLink": f"{project}/zones/{zone}",
    }


def _quota(metric: str, limit: int, usage: int) -> Json:
    return {"metric": metric, "limit": float(limit), "usage": float(usage)}


def _is_in_scope(call: Exchange, operation: Operation) -> bool:
    region, zone = (last_part(operation.fields.get(scope, "")) for scope in ("region", "zone"))
    return (region, zone) == (call.region, call.zone)


def _operation(call: Exchange) -> Operation:
    operation = call.backend.operations.by_name.get(call.name)
    if not operation or not _is_in_scope(call, operation):
        raise errors.not_found(call.path)
    return operation
