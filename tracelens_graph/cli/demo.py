"""`tracelens-graph demo`."""

from importlib.util import find_spec
from pathlib import Path

import click

from tracelens_graph.base.errors import how_to_install
from tracelens_graph.cli.report import report_one
from tracelens_graph.render.formats import Formats

DEMO = Path(__file__).parents[1] / "demo"


@click.command(short_help="Analyse the trace that ships with the package.")
@click.option("-o", "--output", default="out/demo", show_default=True, metavar="OUT", type=click.Path(path_type=Path))
def demo(output: Path) -> None:
    """Analyse four decode steps of a small DeepSeek-style model on an NVIDIA H200, with their capture."""
    has_html = all(map(find_spec, ("jinja2", "plotly")))
    click.echo(report_one(DEMO, output, Formats("csv,html" if has_html else "csv"), {}), nl=False)
    if not has_html:
        click.echo(f"report.html needs an extra. {how_to_install('html')}")
