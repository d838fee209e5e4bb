"""Whether a replayed graph can be a captured one, and which launch each of its nodes then is."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import cycle, islice
from math import inf

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints
from tracelens_graph.graphs.aligning.evidence import Evidence, Pairing
from tracelens_graph.graphs.aligning.kinship import Kinship
from tracelens_graph.graphs.aligning.search import REACHES, Alignment, Cost, Slack, Undecidable, align
from tracelens_graph.graphs.captures.captured import Program
from tracelens_graph.graphs.replays.patterns import Pattern

Pairings = Callable[[int, int], Pairing]  # of a program's distinct launch and a token
_SHORTEST_CUT = 8  # nodes; a shorter part of a replay would fit almost any graph
_RAGGED = 16  # launches; an edge of the recording cuts each branch of a fork at another place
_SYSTEMATIC = 3  # chance does not lose every one of this many equal launches


class Fit(Struct, frozen=True):
    best: list[int]  # per node: its launch in the likeliest reading; NONE if it has none
    candidates: list[frozenset[int]]
    missing: int  # launches that no replay shows
    holes: int  # those that no edge of the recording explains
    proof: int  # distinct kernels whose grid is the one that the launch must have
    support: int  # those, and the ones that have a block per row
    doubted: bool  # nothing supports the batch size, and a norm's grid speaks against it


def slack_for(program: Program, replays: int, open_start: bool = False, open_end: bool = False) -> Slack:
    """How many launches a form may lack: fewer with more replays, which would hardly all lose the same ones."""
    lost = max(3, len(program) // 8) if replays < 2 else max(2 if replays == 2 else 1, len(program) // 100)
    return Slack(min(lost, len(program) // 2), open_start, open_end)


class Fitter:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._pairings = cache(self._pairings_of)
        self._unmatched = cache(self._unmatched_launches)
        self._ruled_out: Counter[int] = Counter()  # programs, by the number of the launch that did not fit
        self._fits: dict[tuple[object, ...], Fit | None] = {}

    def fit(self, program: Program, nodes: Pattern, slack: Slack) -> Fit | None:
        if not self._may_fit(program, nodes, slack):
            return None
        ids = b"" if nodes.node_id is None else (nodes.node_id - nodes.node_id[0]).tobytes()
        key = (program, slack, nodes.token.tobytes(), ids, nodes if nodes.is_forked else None)
        if key not in self._fits:
            self._fits[key] = self._fit(program, nodes, slack)
        return self._fits[key]

    def most_supports(self, family: list[Program], nodes: Pattern, slack: Slack) -> dict[Program, int]:
        """Return the programs that may fit, each with an upper bound on its `support`, found without aligning.

        The programs of a family have one order of launches, as a model's graphs of several batch sizes have.
        """
        if len(family[0]) != len(nodes) or nodes.is_forked:
            with_grid = list(filter(self._evidence.has_grid, nodes.tokens))
            return {
                program: sum(self._is_suggestive(program, token) for token in with_grid)
                for program in family
                if self._may_fit(program, nodes, slack)
            }
        supporting: defaultdict[Program, set[int]] = defaultdict(set)
        left, pairing = family, self._evidence.pairing
        # The launch that told the batch sizes apart before comes first, as it leaves few programs for the others.
        pairs = sorted(set(zip(family[0].order, nodes.token.tolist(), strict=True)))
        pairs.sort(key=lambda pair: -self._ruled_out[pair[0]])
        for launch, token in pairs:
            found = [(program, pairing(program.launches[launch], token)) for program in left]
            left = [program for program, known in found if known.cost < inf]
            self._ruled_out[launch] += len(found) - len(left)
            for program in (program for program, known in found if known.suggests_size):
                supporting[program].add(token)
        reordered = [(program, self.fit(program, nodes, slack)) for program in family if program.may_be_reordered]
        in_order = {program: len(supporting[program]) for program in left}
        return in_order | {program: fit.support for program, fit in reordered if fit}

    def _is_suggestive(self, program: Program, token: int) -> bool:
        pairing = self._pairings(program)
        return any(pairing(launch, token).suggests_size for launch in program.counts)

    def has_rival(self, programs: list[Program], part: Pattern, whole: Pattern) -> bool:
        """Whether `part` may be a captured graph of its own, and not a replay of `whole` that lost events."""
        # Without grids, the kernel that it lacks may be all that tells two batch sizes apart.
        vague = part.tokens != whole.tokens and not any(map(self._evidence.has_grid, part.tokens))
        return any(
            self.fit(program, part, slack_for(program, 1))
            for program in programs
            if (vague or len(program) == len(part)) and not self.fit(program, whole, slack_for(program, 1))
        )

    def _may_fit(self, program: Program, nodes: Pattern, slack: Slack) -> bool:
        missing = len(program) - len(nodes)
        if (slack.open_start or slack.open_end) and len(nodes) >= _SHORTEST_CUT and missing > 0:
            return True
        if not len(nodes) or -missing > len(program) // 50 or missing > slack.lost:
            return False
        return self._unmatched(program, nodes.tokens, slack.lost) <= max(missing, 0)

    def _pairings_of(self, program: Program) -> Pairings:
        return cache(lambda launch, token: self._evidence.pairing(program.launches[launch], token))

    def _unmatched_launches(self, program: Program, tokens: frozenset[int], limit: int) -> int:
        """How many launches match none of the tokens. Counting stops just above `limit`."""
        pairing, count = self._pairings(program), 0
        ring = cycle(sorted(tokens))  # both are numbered as they ran, so a launch's token mostly follows the last one's
        for launch, nodes in program.counts.items():
            if all(pairing(launch, token).cost == inf for token in islice(ring, len(tokens))):
                count += nodes if nodes < _SYSTEMATIC else limit + 1
                if count > limit:
                    break
        return count

    def _fit(self, program: Program, nodes: Pattern, slack: Slack) -> Fit | None:
        pairing = self._pairings(program)

        @cache
        def cost(launch: int, token: int) -> float:
            return float(pairing(launch, token).cost)

        for lane in _lanes_to_try(program, nodes):
            places = None if lane.any() else _certain_places(program, nodes)
            if places is not None:
                found: Alignment | None = Alignment(places, list(map(_only, places)))
            elif self._has_strangers(program, nodes):
                return None
            else:
                found = _aligned(program, nodes, lane, cost, slack)
                found = found and self._with_repeats(program, nodes, lane, slack, found)
            if found and (fit := self._judged(program, nodes, slack, found)):
                return fit
        found = _by_name(program, nodes, pairing)
        return self._judged(program, nodes, slack, found) if found else None

    def _has_strangers(self, program: Program, nodes: Pattern) -> bool:
        """Whether too many of the kernels match no launch for any alignment to be right."""
        pairing = self._pairings(program)
        strangers = sum(
            all(
                known.cost == inf or known.unlike_warm_up
                for known in (pairing(launch, token) for launch in program.counts)
            )
            for token in nodes.tokens
        )
        return not self._evidence.trusting and strangers > 1 + max(len(nodes) - len(program), 0)

    def _with_repeats(self, program: Program, nodes: Pattern, lane: Ints, slack: Slack, found: Alignment) -> Alignment:
        """A second alignment, in which a kernel that is certain in one layer guides the equal calls of the others."""
        if all(len(places) == 1 for places in found.candidates):
            return found
        seen = defaultdict(set)
        for token, places in zip(nodes.token.tolist(), found.candidates, strict=True):
            launches = {NONE if place == NONE else program.order[place] for place in places}
            if len(launches) == 1 and NONE not in launches and (op := program.ops[min(places)]) and op.has_tensors:
                seen[launches.pop()].add(token)
        pairing = self._pairings(program)

        @cache
        def cost(launch: int, token: int) -> float:
            return pairing(launch, token).cost + Kinship.UNUSUAL * (launch in seen and token not in seen[launch])

        return _aligned(program, nodes, lane, cost, slack) or found

    def _judged(self, program: Program, nodes: Pattern, slack: Slack, found: Alignment) -> Fit | None:
        pairing, tokens = self._pairings(program), nodes.token.tolist()
        pairs = [(program.order[at], token) for at, token in zip(found.best, tokens, strict=True) if at != NONE]
        judged = {pair: pairing(*pair) for pair in set(pairs)}
        proof = len({token for (_, token), known in judged.items() if known.proves_size})
        support = len({token for (_, token), known in judged.items() if known.suggests_size})
        if any(known.cost == inf for known in judged.values()):
            return None
        lost = _lost_launches(program, nodes, found.best, slack)
        if not self._evidence.trusting:
            strangers = [token for at, token in zip(found.best, tokens, strict=True) if at == NONE]
            if not (proof or all(map(self._evidence.is_copy, strangers))):
                return None
            if _looks_foreign(pairs, judged) or not _lost_by_chance(program, lost, slack):
                return None
        # Where only the order speaks for a pairing and the warm-up against it, the op may not be the same.
        odd = {pair for pair, known in judged.items() if known.unlike_warm_up and not self._evidence.trusting}
        candidates = [
            places | {NONE} if at != NONE and (program.order[at], token) in odd else places
            for at, token, places in zip(found.best, tokens, found.candidates, strict=True)
        ]
        doubted = not support and any(known.doubts_size for known in judged.values())
        return Fit(found.best, candidates, len(program) - len(pairs), lost.total(), proof, support, doubted)


@cache
def _only(place: int) -> frozenset[int]:
    return frozenset((place,))


def _lanes_to_try(program: Program, nodes: Pattern) -> list[Ints]:
    """Ways to split the nodes into ordered lanes: one lane by node id, which follows the capture, then by stream."""
    one = np.zeros(len(nodes), np.int64)
    if not nodes.is_forked:
        return [one]
    streams = np.unique(nodes.stream, return_inverse=True)[1]
    return [streams] if nodes.node_id is None else [one, streams]


def _aligned(program: Program, nodes: Pattern, lane: Ints, cost: Cost, slack: Slack) -> Alignment | None:
    """The first alignment with no odd node. Wider searches allow a branch to wait longer, and cost much more."""
    known = None
    with suppress(Undecidable):
        if not lane.any():
            return align(program, nodes, lane, cost, slack, REACHES[0])
        for reach in REACHES:
            found = align(program, nodes, lane, cost, slack, reach)
            if known and not found:
                break
            known = found
            if found and (reach == REACHES[-1] or not _odd_nodes(program, nodes, cost, found)):
                return found
    if not known:
        return None
    odd = _odd_nodes(program, nodes, cost, known)  # a wider search gave up, so what is odd stays in doubt
    return Alignment(known.best, [at | {NONE} if n in odd else at for n, at in enumerate(known.candidates)])


def _odd_nodes(program: Program, nodes: Pattern, cost: Cost, found: Alignment) -> set[int]:
    """The nodes that another launch suits far better, and those of a call that changes stream without a wait."""
    node_of = {at: node for node, at in enumerate(found.best) if at != NONE}
    torn = {
        each
        for at, node in node_of.items()
        if at - 1 in node_of and at not in program.waits and program.launches[program.order[at]].position
        if nodes.stream[node] != nodes.stream[node_of[at - 1]]
        for each in (node, node_of[at - 1])
    }
    least = {token: min(cost(launch, token) for launch in program.counts) for token in nodes.tokens}
    return torn | {
        node
        for node, (at, token) in enumerate(zip(found.best, nodes.token.tolist(), strict=True))
        if at != NONE and cost(program.order[at], token) - least[token] >= Kinship.UNUSUAL
    }


def _certain_places(program: Program, nodes: Pattern) -> list[int] | None:
    """Each node's launch on a single lane, if no event is lost or the node ids show which; else None."""
    if len(program) == len(nodes):
        return list(range(len(nodes)))
    ids = nodes.node_id
    if ids is not None and ids[-1] - ids[0] + 1 == len(program):
        return [int(place) for place in ids - ids[0]]
    return None


def _by_name(program: Program, nodes: Pattern, pairing: Pairings) -> Alignment | None:
    """An alignment by kernel name and grid alone, for branches that the runtime ran in an order of its own."""
    if not program.may_be_reordered:
        return None
    places = {
        token: [at for at, launch in enumerate(program.order) if pairing(launch, token).cost == 0]
        for token in nodes.tokens
    }
    candidates = {token: frozenset(found) for token, found in places.items()}
    best, taken = [NONE] * len(nodes), set()
    free = {token: iter(found) for token, found in places.items()}
    for node in np.argsort(nodes.start, kind="stable").tolist():
        best[node] = next((at for at in free[int(nodes.token[node])] if at not in taken), NONE)
        taken.add(best[node])
    return None if NONE in taken else Alignment(best, [candidates[token] for token in nodes.token.tolist()])


def _looks_foreign(pairs: list[tuple[int, int]], judged: dict[tuple[int, int], Pairing]) -> bool:
    """Whether so many pairings are odd that it is another model. A few are only gaps in the tables of kinship."""
    kinships = Counter(judged[pair].kinship for pair in pairs)
    unlike = sum(known.unlike_warm_up for known in judged.values())
    return (
        unlike > (len(judged) >= 20)
        or kinships[Kinship.FOREIGN] > len(pairs) // 30
        or kinships[Kinship.FOREIGN] + kinships[Kinship.UNUSUAL] > len(pairs) // 5
    )


def _lost_launches(program: Program, nodes: Pattern, places: list[int], slack: Slack) -> Counter[int]:
    """The launches that have no event, except those before the start or after the end of the recording."""
    shown, ragged = set(places) - {NONE}, _RAGGED * nodes.is_forked
    first = min(shown, default=0) if slack.open_start else 0
    last = max(shown, default=0) + 1 if slack.open_end else len(program)
    inner = range(first + ragged * (first > 0), last - ragged * (last < len(program)))
    return Counter(program.order[at] for at in inner if at not in shown)


def _lost_by_chance(program: Program, lost: Counter[int], slack: Slack) -> bool:
    """Whether the losses can be chance: few enough, and no launch is missing from every layer."""
    systematic = any(_SYSTEMATIC <= count == program.counts[at] for at, count in lost.items())
    return lost.total() <= slack.lost and not systematic
