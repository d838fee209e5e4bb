"""Which layers of a decoder are alike."""

import numpy as np

from tracelens_graph.base.arrays import Ints, distinct, mix, pick
from tracelens_graph.classify import Trait, categories_with
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import optional

_ATTENTION = categories_with(Trait.ATTENTION)
_DEFINING = categories_with(Trait.PRODUCT) | _ATTENTION


def layer_kinds(analysis: Analysis, events: Ints) -> tuple[Ints, Ints]:
    """Number the layers that these events ran in, pass by pass. Return each event's number and each number's kind.

    Layers of a kind have the same matrix products and attention kernels, with the same grids, shapes and window.
    Small kernels do not count: a compiler fuses those of the first layer with the embedding, and names them anew.
    """
    gpu, places, ledger = analysis.trace.gpu, analysis.places, analysis.ledger
    instance, first = distinct(places.forward_pass[events], places.layer[events])
    entry, examples = distinct(ledger.of_event[events])
    entries = [ledger.entries[number] for number in ledger.of_event[events[examples]].tolist()]
    category = [each.category for each in entries]
    is_defining = np.array([each in _DEFINING for each in category], bool)[entry] & ledger.is_main[events]
    # Attention's operands may be slices of a cache, so its bytes tell a window better than its shapes do.
    is_attention = np.array([each in _ATTENTION for each in category], bool)
    shapes = distinct(np.array([each.label.input_dims or "" for each in entries], object))[0]
    moved = [each.estimate.model.bytes if each.estimate.model else 0.0 for each in entries]
    size = np.where(is_attention, moved, shapes)[entry]
    window = pick(optional(op.sliding_window for op in analysis.roles.ops), analysis.roles.of_event[events])
    look = mix(gpu.name[events], gpu.geometry[events], places.part[events], size, window)
    total = np.zeros(len(first), np.uint64)
    np.add.at(total, instance[is_defining], look[is_defining])
    return instance, distinct(total)[0]
