"""What `project` prints."""

from rich.console import Console

from tracelens_graph.base.text import counted, shorten
from tracelens_graph.projection.change import Change
from tracelens_graph.projection.measured import MeasuredStep
from tracelens_graph.projection.predicting import predict
from tracelens_graph.projection.result import SETTINGS, Projection, shown, titled, varied
from tracelens_graph.render.summary import UNKNOWN, Grid, duration
from tracelens_graph.render.terminal import print_grid, print_line

_OPS = 6


def print_projections(step: MeasuredStep, projections: list[Projection], screen: Console) -> None:
    measured = predict(step, Change())
    settings = ", ".join(titled(measured, name) for name in SETTINGS if getattr(measured, name) is not None)
    steps = counted(len(step.step_times), "step")
    print_line(screen, f"Measured: {duration(step.gpu_us)} of GPU time a step (median of {steps})", style="bold")
    print_line(screen, settings, lines=2)
    screen.print()
    print_grid(screen, _sweep_grid(measured, projections))
    if len(projections) == 1:
        screen.print()
        print_line(screen, _memory_line(projections[0]), lines=2)
    if (ops := _ops_grid(projections[-1])).rows:
        screen.print()
        print_line(screen, "Ops that change most" + " in the last row" * (len(projections) > 1), style="bold")
        print_grid(screen, ops)
    screen.print()
    print_line(screen, "Assumed", style="bold")
    for text in dict.fromkeys(text for each in projections for text in each.assumptions):
        print_line(screen, f"- {text}", lines=6)


def _sweep_grid(measured: Projection, projections: list[Projection]) -> Grid:
    names = varied([measured, *projections])
    header = (*(SETTINGS[name] for name in names), "GPU ms", "range", "tokens/s", "GiB", "fits")
    rows = [
        (
            *(shorten(shown(each, name), 24) for name in names),
            f"{each.gpu_us / 1000:,.2f}",
            f"{each.gpu_us_min / 1000:,.2f}-{each.gpu_us_max / 1000:,.2f}",
            f"{each.tokens_per_s:,.0f}",
            f"{each.weights_gib + (each.cache_gib or 0):,.1f}" + "+" * (each.cache_gib is None),
            {True: "yes", False: "NO", None: UNKNOWN}[each.fits],
        )
        for each in projections
    ]
    return Grid(header, rows)


def _memory_line(projection: Projection) -> str:
    cache = "an unknown size" if projection.cache_gib is None else f"{projection.cache_gib:,.1f} GiB"
    line = f"Memory of one GPU: {projection.weights_gib:,.1f} GiB of weights and {cache} of cache"
    if projection.memory_gib is not None:
        line += f", in {projection.memory_gib:,.0f} GiB"
    if projection.max_requests is not None:
        line += f". There is room for {counted(projection.max_requests, 'request')} of this length"
    return line + "."


def _ops_grid(projection: Projection) -> Grid:
    changed = projection.ops[projection.ops.change_us.abs() >= 0.05].head(_OPS)
    rows: list[tuple[str, ...]] = [
        (
            shorten(f"{op['op']}{' (draft)' * (op['phase'] == 'draft')}", 32),
            duration(op["before_us"]),
            duration(op["after_us"]),
            shorten(op["scaled"], 62),
        )
        for op in changed.to_dict("records")
    ]
    return Grid(("op", "before", "after", "scaled"), rows)
