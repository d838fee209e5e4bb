"""What the plugins add to one analysis, in the forms that its stages take."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from perf_models import Model
from perf_models.model import check_size
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import CATEGORIES, Category, Classifier
from tracelens_graph.classify.user_rules import RuleReader, RuleSource
from tracelens_graph.plugins.plugin import InputTensor, OpCall, Plugin, blaming
from tracelens_graph.shapes.ledger import Entry, Ledger
from tracelens_graph.workloads import operands as traced
from tracelens_graph.workloads.reading import Reader
from tracelens_graph.workloads.schemas import BUILT_IN, Schema, Schemas


class Additions:
    """Where two additions apply, the user's rules come first, then the plugins in order, then what is built in."""

    def __init__(self, plugins: Sequence[Plugin], rules: RuleSource | None) -> None:
        reader = RuleReader([name for plugin in plugins for name, _ in plugin._categories])
        kernel_rules, rows = reader.load(rules), []
        self._has_plugins = bool(plugins)
        self._category_of: dict[Reader, str] = {}
        self.families: dict[str, Callable[[Any], Any]] = {}
        for plugin in plugins:
            with blaming(plugin, "to load"):
                for category, patterns in plugin._categories:
                    kernel_rules += reader.rules(category, patterns, "add_category", origin=f"plugin {plugin._name}")
                for op, model, named in plugin._ops:
                    rows.append(Schema(Category.OTHER, partial(_read_op, plugin, model), op))
                    if named is not None:
                        self._category_of[rows[-1].reader] = reader.category(named, "add_op")
            for model_type, read in plugin._families.items():
                self.families.setdefault(model_type, partial(_read_family, plugin, read))
        self.classifier, self.schemas = Classifier(read=kernel_rules), Schemas(rows) if rows else BUILT_IN

    def with_categories(self, ledger: Ledger) -> Ledger:
        """Return the ledger with the plugins' categories in its labels. `Entry.category` stays the built-in one."""
        if not self._has_plugins:
            return ledger
        return replace(ledger, entries=[self._recategorised(entry) for entry in ledger.entries])

    def _recategorised(self, entry: Entry) -> Entry:
        label = entry.label
        of_op = (self._category_of.get(row.reader) for row in self.schemas.of(label.op) if entry.site)
        category = next(filter(None, of_op), self.classifier.classify(label.kernel).added_category)
        if not category or label.category == Category.COMMUNICATION:  # the timeline and the ranks' waits rest on it
            return entry
        built_in = category if category in CATEGORIES else label.category
        return replace(entry, label=replace(label, category=category), category=built_in)


def _read_op(plugin: Plugin, model_of: Callable[[OpCall], Model | None], operands: traced.Operands) -> Estimate:
    op, kernels = operands.call.site.op, tuple(kernel.name for kernel in operands.call.kernels)
    with blaming(plugin, f"on {op.name} with the shapes {op.input_dims}"):
        model = model_of(OpCall(op.name, tuple(map(_input, operands.inputs)), kernels))
        if isinstance(model, Model):
            check_size(type(model).__name__, "flops", model.flops)
            check_size(type(model).__name__, "bytes", model.bytes)
        elif model is not None:
            raise TraceError(f"expected a model of perf_models or None, but it returned {type(model).__name__}")
    if model is None:
        raise traced.Unfit(f"the plugin {plugin._name} has no model for these shapes")
    return Estimate(model, (f"modelled by the plugin {plugin._name}",))


def _input(value: Any) -> Any:
    if isinstance(value, traced.Tensor):
        return InputTensor(value.dims, traced.dtype_named(value.type))
    return [InputTensor(dims, None) for dims in value] if isinstance(value, tuple) else value


def _read_family(plugin: Plugin, read: Callable[[Any], Any], config: Any) -> Any:
    from tracelens_graph.plugins import blocks

    with blaming(plugin, "to read the config"):
        if not isinstance(model := read(config), blocks.Model):
            raise TraceError(f"expected the result of Model.of, but it returned {type(model).__name__}")
    return model
