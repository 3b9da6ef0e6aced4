"""`lbsync guard`: refuse while load balancers still list a node pool."""

import os
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import click
from click.core import ParameterSource

from lbsync.cli import values
from lbsync.cli.exit_codes import Exit
from lbsync.cli.guard_options import cluster_option, ignore_option, outage_option
from lbsync.cli.options import Settings, option, shared_options
from lbsync.cli.output import guard as guard_output
from lbsync.cli.output import streams
from lbsync.cli.plan_file import read_plan
from lbsync.cli.running import finish, open_clients, within_timeout
from lbsync.core.problem import Problem
from lbsync.gce.groups import InstanceGroup, parse_group
from lbsync.guard import gcloud, terraform
from lbsync.guard.check import GuardOptions, check
from lbsync.guard.target import Target
from lbsync.guard.terraform import PlannedRemoval
from lbsync.util.wording import clip, summarize_names

_COMMAND = "lbsync.guard.command"


class _WithCommand(click.Command):
    """click drops `--`, and would take the words after it for more node pools."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            at = args.index("--")
            args, ctx.meta[_COMMAND] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@dataclass(frozen=True, slots=True)
class _Question:
    """The arguments that only `guard` has."""

    named: list[Target]
    plan: str | None
    rules: GuardOptions
    gated: bool
    skip_other_clusters: bool
    command: list[str]


@click.command(cls=_WithCommand)
@click.argument("node_pools", metavar="[NODE_POOL]...", nargs=-1, type=values.NAME)
@option(
    "--instance-group",
    "groups",
    multiple=True,
    type=values.Parsed("url", parse_group),
    help="Also check the VMs of this instance group. May be repeated.",
)
@option("--allow-empty", is_flag=True, help="A node pool or instance group that is not found is clear.")
@ignore_option
@outage_option
@option("--terraform-plan", "plan", metavar="FILE", help="Output of `terraform show -json`; - is stdin.")
@cluster_option(help="The cluster that the kubeconfig reaches, as the plan names it.")
@option("--skip-other-clusters", is_flag=True, help="Let the node pools of other clusters pass unchecked.")
@option("--gated", is_flag=True, help="Let a create-before-destroy replacement pass: a gate drains it.")
@shared_options()
def guard(
    node_pools: tuple[str, ...],
    groups: tuple[InstanceGroup, ...],
    allow_empty: bool,
    ignored: tuple[str, ...],
    accept_outage: bool,
    plan: str | None,
    cluster: str | None,
    skip_other_clusters: bool,
    gated: bool,
    settings: Settings,
) -> None:
    """Refuse while a load balancer or its Service still needs a node pool, and else run COMMAND.

    Exits 0 when clear (or with COMMAND's code), 4 when refused, and 1 when it cannot tell.
    A gcloud COMMAND must name the same node pool, cluster, project and location.

    \b
      lbsync guard blue -- gcloud container node-pools delete blue --cluster prod
      terraform show -json saved | lbsync guard --terraform-plan - --cluster prod
    """
    context = click.get_current_context()
    command = context.meta.get(_COMMAND)
    if command == []:
        raise click.UsageError("Give a command after --.")
    if plan is None and not (node_pools or groups):
        raise click.UsageError("Name a node pool, or give --terraform-plan.")
    if plan is not None and (node_pools or groups):
        raise click.UsageError("The plan names the node pools. Give --terraform-plan or names, not both.")
    # Ignoring it would look as if that cluster had been checked.
    if plan is None and context.get_parameter_source("cluster") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--cluster goes with --terraform-plan. Choose the cluster with --context.")
    rules = GuardOptions(cluster, ignored, allow_empty, accept_outage=accept_outage)
    # The flags that excuse a plan's entries must not excuse a node pool that was named.
    skip = skip_other_clusters and plan is not None
    question = _Question(_named(node_pools, groups), plan, rules, gated, skip, command or [])
    finish(_guard(settings, question), json=settings.json)


def _named(node_pools: Sequence[str], groups: Sequence[InstanceGroup]) -> list[Target]:
    names, distinct = list(dict.fromkeys(node_pools)), tuple(dict.fromkeys(groups))
    if len(names) == 1:
        return [Target(names[0], groups=distinct, here=True)]
    # Nothing says which node pool a group is part of, so each is checked as one of its own.
    alone = [Target(group.name, groups=(group,), here=True) for group in distinct]
    return [Target(name, here=True) for name in names] + alone


async def _guard(settings: Settings, question: _Question) -> int:
    if question.command and shutil.which(question.command[0]) is None:
        raise Problem(f'Cannot run "{clip(question.command[0])}": there is no such program.', "Check PATH.")
    removals = (
        []
        if question.plan is None
        else terraform.parse_plan(await read_plan(question.plan, settings.timeout))
    )
    _require_one_cluster(removals, question.rules)
    gated = [removal for removal in removals if question.gated and removal.gateable]
    checked = [removal for removal in removals if removal not in gated]
    report = guard_output.Report([], checked, gated, question.skip_other_clusters)
    targets = question.named or [removal.target for removal in checked]

    async def judge() -> int:
        aim = await gcloud.aim_of(question.command)
        if targets or aim:
            async with open_clients(settings) as clients:
                if aim:
                    report.mismatch = await gcloud.mismatch(aim, targets, clients)
                if not report.mismatch:
                    report.findings = await check(clients, targets, question.rules)
        return report.code

    code = await within_timeout(settings, judge())
    (guard_output.document if settings.json else guard_output.text)(report)
    if code == Exit.OK and question.command:
        _become(question.command, keep_stdout=settings.json)
    return code


def _require_one_cluster(removals: list[PlannedRemoval], rules: GuardOptions) -> None:
    clusters = {removal.target.cluster for removal in removals if removal.target.cluster}
    if rules.cluster is None and len(clusters) > 1:
        raise Problem(
            f"The plan removes node pools of {len(clusters)} clusters: {summarize_names(clusters)}.",
            "Check each in turn, with --context, --cluster and --skip-other-clusters.",
        )


def _become(command: list[str], *, keep_stdout: bool) -> NoReturn:
    """The command takes over this process, so that its signals, terminal and exit code need no relay."""
    streams.deliver(Exit.OK)
    if keep_stdout:
        os.dup2(2, 1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise Problem(f'Cannot run "{clip(command[0])}": {error.strerror}.') from error
