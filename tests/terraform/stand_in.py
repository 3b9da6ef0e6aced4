"""The node pool module with its one Google resource swapped for a stand-in that lives in the fakes.

Everything that orders the work (lifecycle, provisioners, gate, script) is the module's own text.
"""

import asyncio
import json
import re
from pathlib import Path

from aiohttp import web

from lbsync_fakes.compute.project import API
from lbsync_fakes.world import World

RESOURCE = "terraform_data.node_pool"
ZONE = "us-central1-a"

HEAD = """resource "terraform_data" "node_pool" {
  triggers_replace = local.name_prefix
  input            = { project = var.project, location = var.location, cluster = var.cluster }

  provisioner "local-exec" {
    interpreter = ["python", "-c"]
    command     = "import os, urllib.request as r; r.urlopen(os.environ['GKE'], os.environ['BODY'].encode())"
    environment = { BODY = jsonencode({ name = self.name, labels = LABELS }) }
  }

"""


def swap_in_stand_in(module: Path, project: str) -> None:
    text = (module / "main.tf").read_text()
    labels = re.search(r"(?m)^ +labels += (.*)$", text)[1]
    start = text.index('resource "google_container_node_pool"')
    end = text.index("  lifecycle {", start)
    text = text[:start] + HEAD.replace("LABELS", labels) + text[end:]
    (module / "main.tf").write_text(for_stand_in(text, project))
    (module / "versions.tf").unlink()
    (module / "outputs.tf").unlink()


def for_stand_in(text: str, project: str) -> str:
    """Rewrites references to the Google resource's attributes."""
    group = f"{API}projects/{project}/zones/{ZONE}/instanceGroupManagers/web-%.8s"
    for pattern, replacement in {
        r"(?ms)^    ignore_changes = \[$.*?^    \]$": "",
        r"(?ms)^locals \{\n  nodes = .*": "",
        r"google_container_node_pool\.this": RESOURCE,
        rf"(self|{RESOURCE})\.name\b": r'format("web-%.8s", \1.id)',
        r"self\.instance_group_urls": f'[format("{group}", self.id)]',
        r"self\.(project|location|cluster)": r"self.input.\1",
    }.items():
        text = re.sub(pattern, replacement, text)
    return text


class Gke:
    """Runs OpenTofu, and does to the world what GKE would do for each node pool created or deleted."""

    def __init__(self, world: World, module: Path):
        self.world = world
        self.module = module
        self.environment = {}
        self.node_pools = {}
        self.deleted_while_listed = set()
        self.output = ""

    async def create_node_pool(self, request):
        body = json.loads(await request.read())
        name = body["name"]
        self.node_pools[name] = {f"gke-{name}-{number}" for number in range(2)}
        vms = [
            self.world.add_node(node, name, zone=ZONE, labels=body["labels"])
            for node in sorted(self.node_pools[name])
        ]
        self.world.compute.add_instance_group(ZONE, name, vms)
        return web.Response()

    def listed(self):
        return {vm for service in self.world.services for vm in self.world.members(service)}

    async def tofu(self, *arguments, **environment) -> bool:
        process = await asyncio.create_subprocess_exec(
            *("tofu", *arguments, "-auto-approve", "-json"),
            cwd=self.module,
            env=self.environment | environment,
            stdout=asyncio.subprocess.PIPE,
        )
        self.output = ""
        listed_at_deletion = set()
        async for line in process.stdout:
            event = json.loads(line)
            self.output += event["@message"] + "\n"
            hook = event.get("hook", {})
            if event["type"] == "apply_complete" and hook["resource"]["addr"] == RESOURCE:
                listed_at_deletion |= self.listed() if hook["action"] == "delete" else set()
        succeeded = await process.wait() == 0
        print(self.output)

        for name in set(self.node_pools) - self._in_state():
            self.deleted_while_listed |= self.node_pools.pop(name) & (listed_at_deletion | self.listed())
            self.world.delete_node_pool(name)
        return succeeded

    def _in_state(self):
        resources = json.loads((self.module / "terraform.tfstate").read_text())["resources"]
        instances = (
            each for found in resources if found["name"] == "node_pool" for each in found["instances"]
        )
        return {f"web-{instance['attributes']['id'][:8]}" for instance in instances}
