"""Reading a harness's file for a run that is named on the command line, with the flags that choose its entry."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from cli import output
from cli.inputs import manifests_in, only_manifest
from cli.options import typed_among
from kiledger.arguments import is_file
from kiledger.harness.reading import Choice, Original
from kiledger.harness.sources import Figure, spell
from kiledger.names import only_run, run_digest
from ledger.errors import NotFound, Unreadable
from ledger.files.source import STDIN
from ledger.manifests.manifest import Manifest, named_digests

if TYPE_CHECKING:
    from kiledger.client.client import LedgerClient


def choice_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that choose among a file's entries. The command receives them as `choice`."""

    @wraps(command)
    def run(**given: Any) -> None:
        choice = Choice(**{name: given.pop(name) for name in Choice.__struct_fields__})
        command(choice=choice, **given)

    for option in (
        click.option("--repeat", type=click.IntRange(1), metavar="N", help="Which repeat, if the file has several."),
        click.option("--sample", type=int, metavar="ID", help="Which sample_id of KernelBench's eval results."),
        click.option("--solution", metavar="NAME", help="Which solution's traces."),
        click.option("--problem", metavar="NAME", help="Which problem in the file, if the run names none."),
    ):
        run = option(run)
    return run


def refuse_without_from(*more: str) -> None:
    """For a command that was given no harness file: flags that concern one must not be silently ignored."""
    if typed := typed_among(*Choice.__struct_fields__, *more):
        raise click.UsageError(f"--{typed[0]} applies only to a harness's file; give one as --from FILE.")


def names_file(run: str) -> bool:
    return run == STDIN or is_file(run)


def original_of(run: str, client: "LedgerClient | None") -> Original:
    """The run and the manifests it names: from its file if RUN is one, and the rest from the ledger."""
    manifests: dict[str, Manifest] = {}
    if names_file(run):
        found = manifests_in([run])
        digest, manifests = only_run(found, run), {each.manifest.digest: each.manifest for each in found}
    elif client is None:
        raise Unreadable("BAD_RUN", run, "cannot be looked up offline; give a file that holds the run")
    else:
        digest = run_digest(run, client)
        try:
            manifests[digest] = client.as_ingested([client.manifest(digest)])[0]
        except NotFound:
            raise NotFound("UNKNOWN_RUN", run, "is not an ingested run") from None
    if client and (lacking := [each for each in named_digests(manifests[digest]) if each not in manifests]):
        manifests |= {each: client.manifest(each) for each in client.held(lacking)}
    return Original.among(manifests, digest)


def environment_in(name: str) -> Manifest:
    return only_manifest(manifests_in([name]), "ExecutionEnvironment", name)


environments_option = click.option(
    "--environment",
    "environments",
    multiple=True,
    type=click.Path(allow_dash=True),
    envvar="KILEDGER_ENVIRONMENT",
    show_envvar=True,
    metavar="FILE",
    help="The machine's ExecutionEnvironment. If repeated, the one that fits each run is used.  [default: probed]",
)


def stated_or_probed(files: Sequence[str], variables: Mapping[str, str]) -> list[Manifest]:
    from kiledger.runner.probe import environments_of, probe  # most commands that read a harness's file never probe

    if files:
        return list(map(environment_in, files))
    if found := probe(variables):
        return environments_of(found)
    raise click.UsageError("Neither nvidia-smi nor rocm-smi shows a GPU here, so give --environment FILE.")


def figure_table(figures: Iterable[Figure], stated: str, recomputed: str) -> None:
    rows = ((each.name, spell(each.run), spell(each.source), "same" if each.same else "DIFFERS") for each in figures)
    output.table(["Figure", stated, recomputed, "Outcome"], rows)
