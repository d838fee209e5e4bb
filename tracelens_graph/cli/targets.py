"""`tracelens-graph targets`."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import counted, printable
from tracelens_graph.record import catalog
from tracelens_graph.record.injected.tracelens_recorder.registry import Target
from tracelens_graph.record.injected.tracelens_recorder.settings import VARIABLES
from tracelens_graph.record.probing import Interpreter, Package, package_of
from tracelens_graph.record.refresh import refreshed

_FILE = click.Path(dir_okay=False, path_type=Path)
_LISTING_VERSION = 1


@click.command()
@click.option(
    "--registry", "registries", type=_FILE, multiple=True, envvar=VARIABLES["registries"], help="A further file."
)
@click.option("--python", default=sys.executable, metavar="PATH", help="The server's Python, if it is another.")
@click.option("--refresh", is_flag=True, help="Write a registry from the installed packages, with their versions.")
@click.option("-o", "--output", type=_FILE, help="Where --refresh writes.  [default: tracelens_targets.json]")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def targets(registries: Sequence[Path], python: str, refresh: bool, output: Path | None, as_json: bool) -> None:
    """List the launchers that `record` knows, and which of them resolve here."""
    if (output and not refresh) or (refresh and as_json):
        raise click.UsageError("--output goes with --refresh, and --json without it.")
    known = list(catalog.load(registries).values())
    interpreter = Interpreter(python)
    packages = interpreter.packages(sorted({package_of(name) for target in known for name in target.locations}))
    if refresh:
        _refresh(known, packages, output or Path("tracelens_targets.json"))
        return
    resolutions = catalog.resolve(known, interpreter)
    if as_json:
        entries = [{**_entry(it.target), "resolves_to": it.location, "problem": it.problem} for it in resolutions]
        click.echo(json.dumps({"version": _LISTING_VERSION, "packages": _versions(packages), "targets": entries}))
        return
    width = max(len(target.id) for target in known)
    click.echo(f"{'ID':{width}}  HERE  LOCATION")
    for target, location, problem in resolutions:
        found = f"yes   {location}" if location else f"no    {target.locations[0]} ({problem})"
        click.echo(printable(f"{target.id:{width}}  {found}"))
    resolved = sum(resolution.location is not None for resolution in resolutions)
    click.echo(f"\n{resolved} of {len(known)} resolve. Triton launches need no target.")


def _entry(target: Target) -> dict[str, object]:
    return {"id": target.id, "locations": target.locations, "kind": target.kind, "default": target.default}


def _versions(packages: Mapping[str, Package]) -> dict[str, str | None]:
    return {name: package.version for name, package in packages.items()}


def _refresh(known: Sequence[Target], packages: Mapping[str, Package], output: Path) -> None:
    if output.exists():
        try:
            catalog.read_targets(output)
        except TraceError:
            raise TraceError(f"{output}: exists and is no registry, so it is not replaced") from None
    found, gone = refreshed(known, packages)
    catalog.write_targets(output, found, packages=_versions(packages))
    sources = ", ".join(f"{name} {package.version or '(no version)'}" for name, package in packages.items())
    click.echo(printable(f"{output}: {counted(len(found), 'target')} from {sources or 'no installed package'}"))
    if gone:
        click.echo(printable(f"Not in these releases: {', '.join(target.id for target in gone)}"))
    click.echo(printable(f"Use it with: tracelens-graph record --registry {output} ..."))
