"""A profile that was asked for, from the wait for its first step to its last."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from .control import POLL_S, Mailbox, Request
from .loads import UNKNOWN, Load
from .profiles import Profile
from .step_times import StepTimes

_PATIENCE = 5  # times the steps asked for, after which traffic without like steps is profiled untimed
_RANK_SKEW = 4  # one rank's host is fewer steps than this ahead of another's
_ALL_RANKS_ASKED_S = 2.5 * POLL_S


@dataclass(eq=False)
class Job:
    request: Request
    is_snapshot: bool = True  # or it is that of --profile-replays, and `request.steps` counts replays
    replays_to_skip: int = 0
    asked: float = field(default_factory=time.monotonic)
    withdrawn: bool = False
    steps_waited: int = 0
    times_before: StepTimes = field(default_factory=StepTimes)

    profile: Profile | None = None
    device: int | None = None
    steps: int = 0
    replays: int = 0
    times_profiled: StepTimes = field(default_factory=StepTimes)

    @property
    def is_complete(self) -> bool:
        """A step counts as at least one replay, or the profile of a server without graphs would never end."""
        return max(self.steps, 0 if self.is_snapshot else self.replays) >= self.request.steps

    @property
    def is_over(self) -> bool:
        return self.is_complete or self.withdrawn

    def note_unprofiled(self, load: Load | None) -> bool:
        """Times a step, and returns whether enough like it have been timed for the profile to begin with it."""
        if load is None or load.internal:
            self.times_before.interrupt()
            return False
        self.times_before.note(load, time.perf_counter())
        self.steps_waited += 1
        wanted, timed = self.request.timed_steps, self.times_before.like(self.times_before.sizes[-1])
        is_hopeless = load is UNKNOWN or self.steps_waited > _PATIENCE * wanted
        return not self.replays_to_skip and (len(timed) >= wanted or is_hopeless)

    def ranks_begin_at(self, step: int, mailbox: Mailbox, *, ready: bool) -> bool:
        """Whether the ranks have agreed on this step. The first that is ready proposes one that none has passed yet.

        Ranks that work together count the same steps, and need no collective of the recorder's for this.
        """
        ready = ready and time.monotonic() - self.asked > _ALL_RANKS_ASKED_S
        if ready and self.steps_waited == 1:  # every rank has been idle since it was asked
            return True
        if step % _RANK_SKEW:
            return False
        if mailbox.is_start(self.request.id, step):
            return True
        if ready:
            mailbox.propose_start(self.request.id, step + _RANK_SKEW)
        return False
