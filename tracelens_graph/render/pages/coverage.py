"""The warning for a run that mostly lacks shapes or rooflines, whose plots would else pass for the whole run's."""

from tracelens_graph.render.views import PERCENT
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.tables import Tables

_ENOUGH_PERCENT = 80


def coverage_warning(tables: Tables) -> str:
    """Return what is missing, for how much of the time, and why; nothing where most of the time has a roofline."""
    if not tables.modelled_percent < _ENOUGH_PERCENT:
        return ""
    ops = tables.ops.assign(share=100 * tables.ops.time_us / tables.ops.time_us.sum())
    lacking = ops[ops.roofline_time_us.isna()]
    shapeless = lacking[~lacking.shape_provenance.isin([*RECORDED, "model_config"])]
    missing, ops = ("Shapes", shapeless) if 2 * shapeless.share.sum() >= lacking.share.sum() else ("Rooflines", lacking)
    causes = ops.groupby("why_no_roofline").share.sum().nlargest(1).index
    warning = f"{missing} are missing for {PERCENT.show(ops.share.sum())} of the GPU time."
    if tables.modelled_percent:
        warning += f" Rooflines and their gains cover only {PERCENT.show(tables.modelled_percent)} of it."
    return warning + "".join(f" The main cause: {cause}." for cause in causes)
