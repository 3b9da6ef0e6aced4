"""The members that each target pool should have by now. Nothing here comes from lbsync's own rules."""


class Expected:
    """Compares the target pools that the daemon syncs with the present Nodes and VMs."""

    def __init__(self, truth, setup):
        self._truth = truth
        self._setup = setup

    def due(self):
        """(target pool, what is wrong, VMs) for each change that is called for."""
        truth = self._truth
        running = {vm for vm, status in truth.vms.items() if status.last == "RUNNING"}
        wanted = {vm for vm in running - truth.hidden if truth.eligible(truth.nodes[vm[1]].last)}
        for name, service, members in self.synced():
            if missing := wanted - members:
                yield name, "lacks", missing
            if extra := self.must_leave(service, members):
                yield name, "still lists", extra

    def synced(self):
        for name, timeline in self._truth.services.items():
            service, members = timeline.last, self._truth.members[name].last
            writable = service and service.balanced and not service.hands_off
            if writable and members is not None and (service.local or self._setup.every_policy):
                yield name, service, members

    def must_leave(self, service, members):
        truth = self._truth
        existing = set(filter(self.counts_as_existing, members))
        nodeless, hosts = self.nodeless(members), truth.hosts[service.key].last or ()
        unneeded = {
            vm
            for vm in existing - nodeless - truth.hidden
            if (node := truth.nodes[vm[1]].last).resolved
            and (node.excluded or (node.departing and service.local and vm[1] not in hosts))
        }
        if nodeless | unneeded == existing:
            nodeless = unneeded = set()
        elif 2 * len(nodeless) > len(existing):
            nodeless = set()
        return (members - existing) | nodeless | unneeded

    def counts_as_existing(self, vm):
        """Of a hidden VM only the cluster can tell: by Autopilot's mark, or by a sign of life."""
        truth = self._truth
        status, node = truth.vms[vm].last, truth.nodes[vm[1]].last
        if vm not in truth.hidden:
            return bool(status)
        return truth.marked(vm, node) or bool(node and node.ready and status == "RUNNING")

    def nodeless(self, vms):
        return {vm for vm in vms if self.counts_as_existing(vm) and not self._truth.nodes[vm[1]].last}
