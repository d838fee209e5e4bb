"""Puts one rank's times on another's clock.

A collective ends at nearly the same moment on all its ranks, however late each came. So the pattern of the ends gives
the offset between two clocks, and shows whether two ranks talk to each other at all.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Floats, Ints, groups

_LEAST_REACH_NS, _USUAL_REACH_NS = 3_000, 20_000
_REACH_OF_SPACING = 0.15  # so that a coincidence stays unlikely
_LEAST_SHARE = 0.8  # of the calls that both ranks recorded
_LEAST_PAIRS = 4  # fewer make no pattern, unless they are all there is
_STEADY_NS = 20_000_000  # no clock drifts noticeably in this time
_MOST_DRIFT = 1e-3
_WORSE, _RESOLUTION_NS = 2, 1_000  # a fit with twice the error of another is no rival, unless both are tiny
_ANCHORS, _RIVALS, _MOST_FITS = 24, 3, 12


class Ends(Struct, frozen=True):
    """Communication kernels in order of their end. Only those of one channel can be the same collective."""

    channel: Ints
    time: Floats
    reach: Floats  # how far from here the same collective may end on another rank

    @classmethod
    def of(cls, channel: Ints, end: Ints, duration: Ints, looseness: float) -> "Ends":
        """Return the ends. Ranks may end a collective up to `looseness` times its duration apart."""
        spacing = np.empty(len(end))
        for _, rows in groups(channel):
            gaps = np.diff(end[rows].astype(float), prepend=-np.inf, append=np.inf)
            spacing[rows] = np.minimum(gaps[:-1], gaps[1:])
        reach = np.minimum(np.maximum(looseness * duration, _USUAL_REACH_NS), _REACH_OF_SPACING * spacing)
        return cls(channel, end.astype(float), np.maximum(reach, _LEAST_REACH_NS))

    def within(self, channels: Ints) -> "Ends":
        kept = np.isin(self.channel, channels)
        return Ends(self.channel[kept], self.time[kept], self.reach[kept])

    def __len__(self) -> int:
        return len(self.time)


class Clock(NamedTuple):
    offset: float = 0.0
    rate: float = 1.0

    def convert(self, time: Floats) -> Floats:
        return self.offset + self.rate * time

    def then(self, outer: "Clock") -> "Clock":
        return Clock(outer.offset + outer.rate * self.offset, outer.rate * self.rate)


class _Fit(NamedTuple):
    clock: Clock
    partner: Ints  # for each of the other rank's calls, the reference's; NONE where there is none
    pairs: int
    share: float
    error: float  # how far apart a pair's ends are, on average


def align(reference: Ends, other: Ends, offset_if_agreeing: float) -> Clock | None:
    """Return the conversion from `other`'s times to the reference's; None if no offset, or several, fit."""
    shared = np.intersect1d(reference.channel, other.channel)
    if not len(shared):
        return None
    reference, other = reference.within(shared), other.within(shared)
    pairing = _Pairing(reference, other)
    first_shared = max(other.time[0], reference.time[0] - offset_if_agreeing)
    agreeing = pairing.fit(first_shared, offset_if_agreeing)
    fewer, more = sorted((len(reference), len(other)))
    if agreeing.pairs == more:
        return agreeing.clock
    enough = min(max(more, 2), _LEAST_PAIRS)
    # Every step looks much like the next, so a shift must explain most of a trace and not just one step.
    fits = [fit for fit in pairing.shifted_fits(agreeing) if fit.pairs >= max(enough, fewer / 2)]
    best = max(_LEAST_SHARE, *(fit.share for fit in (agreeing, *fits)))
    fits = [fit for fit in fits if fit.share == best]
    bound = _WORSE * min((fit.error for fit in fits), default=np.inf) + _RESOLUTION_NS
    fits = [fit for fit in fits if fit.error <= bound]
    complete = [fit for fit in fits if fit.pairs == more]
    # In a steady rhythm, the clocks as they stand can also fit by chance, but hardly without any correction.
    correction = agreeing.clock.offset + (agreeing.clock.rate - 1) * first_shared - offset_if_agreeing
    if agreeing.share == best and agreeing.error <= bound and (abs(correction) <= _USUAL_REACH_NS or not complete):
        return agreeing.clock
    fits = complete if fits[1:] else fits
    return fits[0].clock if fits else None


class _Pairing:
    def __init__(self, reference: Ends, other: Ends) -> None:
        self._reference, self._other = reference, other
        theirs = dict(groups(other.channel))
        self._channels = [(rows, theirs[channel]) for channel, rows in groups(reference.channel)]

    def shifted_fits(self, known: _Fit) -> list[_Fit]:
        fits = [known]
        for ours, theirs in self._anchors():
            if len(fits) <= _MOST_FITS and all(fit.partner[theirs] != ours for fit in fits):
                time = self._other.time[theirs]
                found = self.fit(time, self._reference.time[ours] - time)
                # Two fits that share most pairs are one, found twice.
                same = (np.count_nonzero((fit.partner == found.partner) & (fit.partner != NONE)) for fit in fits)
                rival = next((at for at, count in enumerate(same) if 2 * count > found.pairs), None)
                if rival is None:
                    fits.append(found)
                elif rival and found.pairs > fits[rival].pairs:
                    fits[rival] = found
        return fits[1:]

    def _anchors(self) -> Iterator[tuple[int, int]]:
        """Yield pairs of calls that may be one collective: the first, the last, and those after a rare gap."""
        ours, theirs = max(self._channels, key=lambda rows: min(map(len, rows)))
        yield from ((ours[at], theirs[at]) for at in (0, -1))
        our_gaps, their_gaps = np.diff(self._reference.time[ours]), np.diff(self._other.time[theirs])
        order, slack = np.argsort(our_gaps, kind="stable"), self._other.reach[theirs[1:]] + 1e-4 * their_gaps
        low, high = (np.searchsorted(our_gaps[order], their_gaps + sign * slack) for sign in (-1, 1))
        rarest = np.lexsort((-their_gaps, high - low))
        for gap in rarest[high[rarest] > low[rarest]][:_ANCHORS].tolist():
            alike = order[low[gap] : high[gap]]
            nearest = alike[np.argsort(np.abs(our_gaps[alike] - their_gaps[gap]), kind="stable")[:_RIVALS]]
            yield from ((ours[at + 1], theirs[gap + 1]) for at in nearest.tolist())

    def fit(self, anchor: float, offset: float) -> _Fit:
        """Return the fit that starts from this offset at `anchor`, and follows the drift over ever longer stretches."""
        time, clock, radius = self._other.time, Clock(offset), float(_STEADY_NS)
        while True:
            partner = self._partners(clock, anchor - radius, anchor + radius)
            if len(paired := np.flatnonzero(partner != NONE)):
                clock = _line(time[paired], self._reference.time[partner[paired]])
            if anchor - radius <= time[0] and time[-1] <= anchor + radius:
                break
            radius *= 3
        partner = self._partners(clock, -np.inf, np.inf)
        errors = np.abs(self._reference.time[partner] - clock.convert(time))[partner != NONE]
        pairs = len(errors)
        share = pairs / max(self._recorded_by_both(clock), pairs, 1)
        return _Fit(clock, partner, pairs, share, float(errors.sum()) / max(pairs, 1))

    def _partners(self, clock: Clock, start: float, stop: float) -> Ints:
        reference, other = self._reference, self._other
        partner = np.full(len(other), NONE)
        for ours, all_theirs in self._channels:
            theirs = all_theirs[slice(*np.searchsorted(other.time[all_theirs], (start, stop)))]
            time, known = clock.convert(other.time[theirs]), reference.time[ours]
            nearest = ours[np.searchsorted((known[:-1] + known[1:]) / 2, time)]
            close = np.abs(reference.time[nearest] - time) <= np.minimum(reference.reach[nearest], other.reach[theirs])
            partner[theirs[close]] = nearest[close]
        return partner

    def _recorded_by_both(self, clock: Clock) -> int:
        """Return how many calls lie in the time that both ranks cover. The lower count allows for lost events."""
        times = (self._reference.time, clock.convert(self._other.time))
        start, stop = max(time[0] for time in times), min(time[-1] for time in times)
        return min(int(np.count_nonzero((start - _USUAL_REACH_NS <= t) & (t <= stop + _USUAL_REACH_NS))) for t in times)


def _line(time: Floats, target: Floats) -> Clock:
    """Return the clock through the medians of the two halves of the pairs, which outliers do not move."""
    error, half, drift = target - time, len(time) // 2, 0.0
    if half >= _LEAST_PAIRS // 2 and (apart := np.median(time[half:]) - np.median(time[:half])) >= _STEADY_NS / 4:
        drift = float(np.clip((np.median(error[half:]) - np.median(error[:half])) / apart, -_MOST_DRIFT, _MOST_DRIFT))
    return Clock(float(np.median(error - drift * time)), 1 + drift)
