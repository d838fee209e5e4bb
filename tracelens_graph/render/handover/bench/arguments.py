"""A call's arguments in a script, and the statements that give its index and length tensors valid contents."""

from collections.abc import Mapping

from perf_models import GroupedGemm
from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.render.handover.bench.source import Body, expression, literal
from tracelens_graph.render.handover.calls import LeftOut, TracedCall, dtype_of, need, strides_of
from tracelens_graph.trace.ops import Arg, Dims

Key = int | str  # a position, or a Triton kernel's name for the argument
_INDEX_DTYPES = ("int16", "int32", "int64")
OTHER_ARGUMENTS = "its arguments are not those of the releases that scripts are known for"


class Arguments:
    """A script is refused unless each integer tensor was filled, or declared valid as it is."""

    def __init__(self, call: TracedCall, traced: Mapping[Key, Arg]) -> None:
        self.call, self.traced = call, traced
        self.statements: list[str] = []
        self.assumptions: list[str] = []
        self._replaced: dict[Key, str] = {}
        self._valid: set[Key] = set()

    def has(self, key: Key) -> bool:
        """Return whether a tensor with elements was passed."""
        return key in self.traced and self.traced[key].is_tensor and self.traced[key].numel > 0

    def dims(self, key: Key, *ranks: int) -> Dims:
        need(self.has(key) and len(self.traced[key].dims) in (ranks or range(1, 9)), OTHER_ARGUMENTS)
        return self.traced[key].dims

    def value(self, key: Key) -> object:
        return self.traced[key].value if key in self.traced else None

    def size(self, key: Key) -> int:
        """Return a scalar that must be a positive whole number."""
        value = self.value(key)
        if type(value) is not int or value <= 0:
            raise LeftOut(OTHER_ARGUMENTS)
        return value

    def use(self, key: Key) -> str:
        """Return an argument's expression for a statement that makes its contents valid."""
        need(key in self.traced, OTHER_ARGUMENTS)
        self._valid.add(key)
        return f"args[{literal(key)}]"

    def fill(self, function: str, key: Key, *others: object) -> None:
        """Add a call of one of runtime.py's functions, if the tensor was passed. `others` are expressions."""
        if self.has(key):
            self.statements.append(f"{function}({', '.join([self.use(key), *map(str, others)])})")

    def accept(self, *keys: Key) -> None:
        """Declare that zeros are valid: these are outputs, workspaces or plain numbers."""
        self._valid.update(keys)

    def replace(self, key: Key, text: str) -> None:
        need(key in self.traced, OTHER_ARGUMENTS)
        self._replaced[key] = text
        self._valid.add(key)

    def route(self, rows: Key, experts: Key, padded_rows: Key, pairs: int, block: int) -> None:
        """Fill the three tensors that moe_align_block_size makes, for as many experts as the model counts."""
        model = self.call.model
        if not isinstance(model, GroupedGemm):
            raise LeftOut(f"its routing is unknown: {self.call.entry.estimate.missing or OTHER_ARGUMENTS}")
        need(model.rows == pairs, "other ranks compute some of its rows, and the trace does not say which")
        used = max(min(round(model.active_experts), pairs), 1)
        each, longer = divmod(pairs, used)
        blocks = longer * ceil_div(each + 1, block) + (used - longer) * ceil_div(each, block)
        blocks = blocks if self.has(rows) else pairs
        fits = blocks <= self.dims(experts, 1)[0] and (not self.has(rows) or blocks * block <= self.dims(rows, 1)[0])
        need(fits and self.has(padded_rows), OTHER_ARGUMENTS)
        tensors = ", ".join(map(self.use, (rows, experts, padded_rows)))
        self.statements.append(f"put_routing({tensors}, pairs={pairs}, used={used}, block={block})")
        source = "as the recorder counted" if model.counted_experts else "as uniform routing would use"
        self.assumptions.append(f"the tokens go evenly to {used} experts, as many {source}")

    def body(self, before: list[str], result: str) -> Body:
        for key, arg in self.traced.items():
            is_index = self.has(key) and dtype_of(arg) in _INDEX_DTYPES
            need(not is_index or key in self._valid, f"valid contents are not known for the integers of argument {key}")
        if any(arg.dims and strides_of(arg) is None for arg in self.traced.values()):
            self.assumptions.append("the tensors are contiguous, since the trace has no strides")
        values = {key: self._replaced.get(key) or expression(arg) for key, arg in self.traced.items()}
        if all(isinstance(key, int) for key in values):
            listed = ["args = [", *(f"    {text}," for text in values.values()), "]"]
        else:
            listed = ["args = {", *(f"    {literal(key)}: {text}," for key, text in values.items()), "}"]
        return Body([*before, *listed, *self.statements, f"return {result}"], self.assumptions, self.call.op_us)
