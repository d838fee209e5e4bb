"""`tracelens-graph project`."""

from collections.abc import Callable
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, cast

import click
from click.decorators import FC

from tracelens_graph.cli.numbers import Number, split_numbers
from tracelens_graph.cli.options import CHANGEABLE, measured_options
from tracelens_graph.options import FLAGS, Options

_MOST_PROJECTIONS = 1000


def _values(name: str, metavar: str, kind: type, text: str) -> Callable[[FC], FC]:
    """Return an option that takes a list, with commas or by repeating it."""

    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any]:
        if kind is str:
            return list(dict.fromkeys(text.strip() for each in given for text in each.split(",")))
        texts = [text.strip() for each in given for text in split_numbers(each, name)]
        return list(dict.fromkeys(Number(kind)(text, option, context) for text in texts))

    return click.option(name, metavar=f"{metavar},...", multiple=True, callback=parse, help=text)


@click.command(short_help="Predict a decode step under another load, GPU or format.")
@click.argument("trace", type=click.Path(path_type=Path, readable=False))
@_values("--requests", "N", int, "Requests that decode together.")
@_values("--context-length", "N", float, "Their mean KV length.")
@_values("--device", "GPU", str, "A name from the device table, or a file of peaks.")
@_values("--weights", "FORMAT", str, "bf16, fp16, fp8, mxfp8, int8, int4, mxfp4 or nvfp4.")
@_values("--kv-dtype", "DTYPE", str, "bf16, fp16, fp8, int8, mxfp4 or nvfp4.")
@_values("--tensor-parallel", "N", int, "GPUs that share the model.")
@_values("--graph-sizes", "N", int, "The tokens of all the server's graphs, if not its default ones.")
@click.option("-o", "--output", metavar="FILE.csv", type=click.Path(path_type=Path), help="Also write the table.")
@click.option("--plot", metavar="FILE.html", type=click.Path(path_type=Path), help="Plot throughput against latency.")
@measured_options
def project(trace: Path, output: Path | None, plot: Path | None, graph_sizes: list[int], **flags: Any) -> None:
    """Predict the GPU time of TRACE's decode step after a change, and whether the model fits the GPU's memory.

    What is not given stays as measured. Several values make a sweep over all their combinations:

    \b
        tracelens-graph project run --requests 8,32,128 --device H100,H200 --plot sweep.html
    """
    from tracelens_graph.pipeline import Pipeline
    from tracelens_graph.projection.change import Change
    from tracelens_graph.projection.measured import MeasuredStep
    from tracelens_graph.projection.predicting import predict
    from tracelens_graph.projection.result import SETTINGS, sweep_table
    from tracelens_graph.projection.screen import print_projections
    from tracelens_graph.render import terminal
    from tracelens_graph.render.csv_files import write_table

    for path, flag, suffix in ((output, "--output", ".csv"), (plot, "--plot", ".html")):
        if path and path.suffix.lower() != suffix:
            raise click.BadParameter(f"{path} is not the name of a {suffix} file", param_hint=flag)
    if plot:
        from tracelens_graph.projection.plot import write_plot
    values = [flags[name] or [None] for name in SETTINGS]
    if (count := prod(map(len, values))) > _MOST_PROJECTIONS:
        raise click.UsageError(f"the values make {count:,} combinations, and the limit is {_MOST_PROJECTIONS:,}")
    changes = [Change(**dict(zip(SETTINGS, each, strict=True)), graph_sizes=graph_sizes) for each in product(*values)]
    options = {field: flags.get(f"measured_{field}" if field in CHANGEABLE else field) for field in FLAGS}

    step = MeasuredStep(Pipeline(cast(Options, options)).run(trace, progress=None)._tables)
    projections, screen = [predict(step, change) for change in changes], terminal.console()
    print_projections(step, projections, screen)
    if output:
        terminal.print_line(screen, f"Wrote {write_table(sweep_table(projections), output)}", lines=3)
    if plot:
        terminal.print_line(screen, f"Wrote {write_plot(step, projections, plot)}", lines=3)
