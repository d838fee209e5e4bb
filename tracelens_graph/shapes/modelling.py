"""Applies the models to a whole trace: once per distinct call, step load and GPU."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from perf_models import Device
from tracelens_graph.architectures.roles import RoleOp
from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, distinct, pick
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.base.lockstep import map_in_lockstep
from tracelens_graph.base.stacking import row_by_row
from tracelens_graph.classify import Category
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.shapes.costs import Cost, Limit, cost_of, limit_of
from tracelens_graph.shapes.ledger import BY_CONFIG, SYNTHETIC, Entry, Label, Ledger
from tracelens_graph.shapes.waterfall import RECORDED, CallKind, Calls
from tracelens_graph.trace.ops import sizes_as_json
from tracelens_graph.trace.steps import Steps
from tracelens_graph.workloads import Hints, Part, plan
from tracelens_graph.workloads.call import Call
from tracelens_graph.workloads.reading import Work, assuming, at_step
from tracelens_graph.workloads.schemas import BUILT_IN, Schemas

_INCOMPLETE = Estimate(missing="some of the call's kernels are lost or unlinked, so its time is not the whole op's")
_NO_OP = Estimate(missing="no op owns this launch: `tracelens-graph record` gives Python and Triton launchers one")
_NO_LAUNCH = Estimate(missing="its launch is not in the trace: trace API calls, and start on an idle GPU")
_NO_LINK = Estimate(
    missing="replayed with no known op: pass --capture or --model-config, or use `tracelens-graph record`"
)
_NO_LINK_IN_TRAINING = Estimate(missing="replayed with no known op: pass --capture, or use `tracelens-graph record`")
_NOT_IN_CAPTURE = Estimate(
    missing="replayed with no known op, as the capture has none for it: `tracelens-graph record` gives launchers one"
)
_NO_ROLE = Estimate(
    missing="replayed with no known op, and none of the config's: pass --capture, or use `tracelens-graph record`"
)

_Evaluated = tuple[Estimate, Cost | None, Limit | None]


def build_ledger(
    calls: Calls,
    steps: Steps,
    devices: Sequence[Device | None],
    device_of_event: Ints,
    context_length: float | None,
    schemas: Schemas = BUILT_IN,
) -> Ledger:
    unlinked = _NO_ROLE if any(any(kind.roles) for kind in calls.kinds) else _NO_LINK
    if any("capture_link" in kind.provenances for kind in calls.kinds):
        unlinked = _NOT_IN_CAPTURE
    unlinked = _NO_LINK_IN_TRAINING if steps.is_training else unlinked
    known: Pool[Device | None] = Pool()
    number_of_device = [known[device] for device in devices]

    def rows_of(kind: CallKind) -> tuple[_Row, ...]:
        return tuple(_row(kind, part, known.listed) for part in _parts(kind, context_length, unlinked, schemas))

    together = schemas is BUILT_IN  # plugins get plain numbers
    looks = map(_look, calls.kinds) if together else range(len(calls.kinds))
    rows = list(chain.from_iterable(map_in_lockstep(rows_of, calls.kinds, looks)))
    row_of_event, is_main = _spread(calls, [row.part for row in rows])

    # Most work is the same in every step, so all the loads of a phase can stand for one another.
    loads = [*steps.loads, StepLoad()]
    phases: Pool[str] = Pool()
    phase = np.array([phases[each.phase] for each in loads], np.int32)
    load = pick(steps.load, steps.of_event[calls.first_event], len(steps.loads))
    varies = np.array([callable(row.part.estimate) for row in rows], bool)
    of_event, examples = distinct(row_of_event, np.where(varies[row_of_event], load, phase[load]), device_of_event)

    def cases(events: Ints) -> Iterator[tuple[int, int, int, int]]:
        columns = (row_of_event, calls.kind, load, device_of_event)
        return zip(*(column[events].tolist() for column in columns), strict=True)

    varying = cases(examples[varies[row_of_event[examples]]])
    in_steps = iter(_in_steps([(rows[row], loads[step], devices[gpu]) for row, _, step, gpu in varying], together))
    entries = []
    for number, kind, step, gpu in cases(examples):
        row, site = rows[number], calls.kinds[kind].site
        if callable(work := row.part.estimate):
            (estimate, cost, limit), by_step = next(in_steps), work
        else:
            estimate, cost, limit, by_step = work, row.cost, row.limits[number_of_device[gpu]], None
        entries.append(
            Entry(row.label, row.part.category, loads[step].phase, site, estimate, devices[gpu], cost, limit, by_step)
        )
    return Ledger(entries, of_event, is_main, *distinct(calls.first_event, row_of_event))


class _Row(Struct, frozen=True):
    """What the entries of one part share, whatever their step and GPU."""

    part: Part
    label: Label
    cost: Cost | None  # None also where the work depends on the step
    limits: tuple[Limit | None, ...]  # on each kind of GPU


def _row(kind: CallKind, part: Part, devices: list[Device | None]) -> _Row:
    model = None if callable(part.estimate) else part.estimate.model
    return _Row(part, _label(kind, part), cost_of(model), tuple(limit_of(model, device) for device in devices))


def _in_steps(cases: list[tuple[_Row, StepLoad, Device | None]], together: bool) -> list[_Evaluated]:
    """Return the work of each row in a step with that load, and its figures on that GPU."""

    def evaluate(case: tuple[Work, StepLoad, Device | None]) -> _Evaluated:
        work, load, device = case
        estimate = at_step(work, load)
        return estimate, cost_of(estimate.model), limit_of(estimate.model, device)

    # A closure can go together only with itself.
    looks = (
        (row.label.kernel if isinstance(row.part.estimate, Struct) else id(row), load.phase, id(device))
        for row, load, device in cases
    )
    inputs = [(row.part.estimate, load, device) for row, load, device in cases]
    return map_in_lockstep(evaluate, inputs, looks if together else range(len(cases)))


def _look(kind: CallKind) -> Hashable:
    """Return what calls share that may differ only in their sizes."""
    if kind.site is None:
        return id(kind)
    # Which kernels share a role is part of the look, as lockstep does not check it.
    roles = tuple([role and (role.role, kind.roles.index(role)) for role in kind.roles]) if any(kind.roles) else ()
    return kind.site.op.name, kind.kernels[0].name, kind.kernels[-1].name, len(kind.kernels), roles


def _spread(calls: Calls, parts: list[Part]) -> tuple[Ints, Bools]:
    """Each event's part, and whether it is that part's main kernel. The parts come kind by kind."""
    begin = np.cumsum([0, *(len(kind.kernels) for kind in calls.kinds)])
    sizes = np.array([len(part.positions) for part in parts], np.int64)
    positions = np.array([position for part in parts for position in part.positions], np.int64)
    places = np.repeat(begin[:-1], np.diff(begin)) + positions
    part_at, main_at = np.full(begin[-1], NONE, np.int32), np.zeros(begin[-1], bool)
    part_at[places] = np.repeat(np.arange(len(parts)), sizes)
    main_at[places[np.cumsum(sizes) - sizes]] = True
    at = begin[calls.kind] + calls.position
    return part_at[at], main_at[at]


def _parts(kind: CallKind, context_length: float | None, unlinked: Estimate, schemas: Schemas) -> list[Part]:
    role = kind.roles[0]
    if role and kind.provenances[0] == "model_config":
        parts = [Part(_main_first(kind, range(len(kind.kernels)), role), role.category, role.work.estimate)]
    elif kind.site:
        window = next((each.sliding_window for each in kind.roles if each and each.sliding_window is not None), None)
        hints = Hints(context_length, window, eager=kind.provenances[0] == "torch_trace")
        planned = plan(Call(kind.site, kind.kernels), hints, schemas)
        parts = [piece for part in planned for piece in _with_config(kind, part)]
    else:
        reason = _NO_LAUNCH if kind.parent == "unlaunched" else unlinked if "Graph" in kind.parent else _NO_OP
        parts = [Part((0,), kind.kernels[0].category, reason)]
    return parts if kind.complete else [replace(part, estimate=_INCOMPLETE) for part in parts]


def _main_first(kind: CallKind, positions: Iterable[int], role: RoleOp) -> tuple[int, ...]:
    def rank(position: int) -> tuple[bool, bool, bool]:
        kernel = kind.kernels[position]
        return kernel.category == Category.MEMORY, kernel.helper, kernel.category != role.category

    return tuple(sorted(positions, key=rank))


def _with_config(kind: CallKind, part: Part) -> list[Part]:
    """Recorded shapes win. Where they give no model, the kernels that make up one whole call of a role get its."""
    if callable(part.estimate) or part.estimate.model:
        return [part]
    pieces, rest = [], part.positions
    for role in filter(None, dict.fromkeys(kind.roles[at] for at in part.positions)):
        own = [at for at in part.positions if kind.roles[at] is role]
        is_whole = sum(kind.kernels[at].category != Category.MEMORY for at in own) == role.kernels
        if is_whole and (callable(work := role.work.estimate) or work.model):
            pieces.append(Part(_main_first(kind, own, role), part.category, assuming(work, BY_CONFIG)))
            rest = tuple(at for at in rest if at not in own)
    return [*pieces, replace(part, positions=rest)] if rest else pieces


def _label(kind: CallKind, part: Part) -> Label:
    main = part.positions[0]
    kernel, provenance, role = kind.kernels[main].name, kind.provenances[main], kind.roles[main]
    name = kind.site.op.name if kind.site else role.role if role else f"{kind.parent}->{kernel} {SYNTHETIC}"
    dims = dtypes = None
    if kind.site and provenance in RECORDED:
        dims, dtypes = row_by_row(sizes_as_json, kind.site.op.shapes), kind.site.op.dtypes
    elif role:
        dims, dtypes = role.work.input_dims, role.work.dtypes
    own = {each.role for at in part.positions if (each := kind.roles[at])}
    whole = "experts" if len(own) > 1 and "experts_down" in own else role.role if role else None
    return Label(name, part.category, kernel, dims, dtypes, provenance, whole)
