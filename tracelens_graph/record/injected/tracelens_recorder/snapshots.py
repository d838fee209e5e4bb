"""Profiles a running program on request: for `tracelens-graph snapshot`, and for `--profile-replays`.

A profile begins and ends between two steps, on the thread that runs them. A background thread watches for requests,
and ends a profile when no further step comes.
"""

from __future__ import annotations

import os
import threading
import time
from typing import Any

from . import cupti, log, packing, torch_api
from .control import POLL_S, Mailbox, Request
from .jobs import Job
from .loads import Load
from .profiles import Profile, Profilers, file_name
from .state import State
from .step_times import compare

METADATA_KEY = "tracelens_graph"
METADATA_VERSION = 1
IDLE_S = 1.0  # a profile ends after this long without a step
_WATCHER_IDLE_S = 2 * IDLE_S  # later, so that a server with an idle loop ends it on its own thread
_STATUS_S = 0.5
_GPU_WAS_BUSY_S = 0.05
_PARALLEL_SIZES = ("tensor_parallel", "pipeline_parallel", "data_parallel")


class Snapshots:
    def __init__(self, state: State, profilers: Profilers) -> None:
        self._state = state
        self._profilers = profilers
        self._mailbox: Mailbox | None = None
        self.begin_process()

    def begin_process(self) -> None:
        if self._mailbox is not None:
            self._mailbox.release()
        self._mailbox = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._packing: list[threading.Thread] = []
        self._jobs: list[Job] = []  # the first is served
        self._answered = ""  # the last request that has ended
        self._calls_under_way = 0
        self._step_counts = False  # whether the latest step is one of those asked for
        self._last_step = 0.0  # when the server last worked on such a step
        self.server: dict[str, Any] = {}  # facts about it; empty in a program whose steps are not known
        self.warming_up = False
        self.active = False  # whether a job wants to hear of steps
        settings = self._state.settings
        if settings.profile_replays:
            self._add(Job(Request("replays", settings.profile_replays), False, settings.skip_replays))

    @property
    def running(self) -> Job | None:
        return next((job for job in self._jobs[:1] if job.profile is not None), None)

    @log.guarded("listening for snapshot requests")
    def listen(self) -> None:
        """Makes this process one that `snapshot` asks. A second call does nothing."""
        with self._lock:
            if self._mailbox is None:
                self._mailbox = Mailbox(self._state.settings.folder)
                self._mailbox.open()
                self._state.journal.expect_exit()
                threading.Thread(target=self._watch, args=[self._mailbox], name="tracelens-graph", daemon=True).start()

    def close(self) -> None:
        self.interrupt("exit")
        self._closed.set()
        for thread in self._packing:
            thread.join()
        if self._mailbox is not None:
            self._mailbox.close()

    def enter_call(self) -> None:
        """Until `leave_call` the server is at work, and the background thread leaves the profile alone."""
        with self._lock:
            self._calls_under_way += 1

    def leave_call(self) -> None:
        with self._lock:
            if self._step_counts:
                self._last_step = time.monotonic()
            self._calls_under_way -= 1

    @log.guarded("following a step")
    def before_step(self, number: int, load: Load | None) -> None:
        """Begins or ends a profile. `number` counts the server's steps; `load` is None if the model does not run."""
        with self._lock:
            self._step_counts = False
            self.end_if_complete()
            if not self._jobs:
                return
            job = self._jobs[0]
            if job.profile is None and self._begins_at(job, number, load):
                self._begin(job)
            if job.profile is not None and load is not None:
                self._count_step(job, load)

    def _begins_at(self, job: Job, number: int, load: Load | None) -> bool:
        if self._profilers.program_is_profiling:
            job.times_before.interrupt()
            return False
        ready = job.note_unprofiled(load)
        if self._mailbox is None or all(self.server.get(size, 1) == 1 for size in _PARALLEL_SIZES):
            return ready
        return job.ranks_begin_at(number, self._mailbox, ready=ready)

    def _count_step(self, job: Job, load: Load) -> None:
        job.times_profiled.note(load, time.perf_counter())
        if load.phase == "idle" or not load.internal:  # health checks must not keep a profile running
            job.steps += 1
            self._step_counts, self._last_step = True, time.monotonic()

    def before_replay(self, *, real: bool, as_step: Load | None) -> None:
        """Counts a replay. `real` is false in a server's warm-up; `as_step` is given where replays stand for steps."""
        with self._lock:
            if not self._jobs or self._profilers.program_is_profiling:
                return
            job = self._jobs[0]
            if job.profile is None and job.replays_to_skip:
                job.replays_to_skip -= real
            elif job.profile is None and as_step is not None:
                self._begin(job)
            if job.profile is not None:
                job.replays += 1
                if as_step is not None:
                    self._count_step(job, as_step)

    @log.guarded("ending a profile")
    def end_if_complete(self) -> None:
        with self._lock:
            if (job := self.running) and job.is_over:
                self._end(job, "complete")

    @log.guarded("ending the profile of an idle server")
    def end_if_idle(self, after_s: float = IDLE_S) -> None:
        job = self.running
        if job is None or not self._is_idle(after_s):
            return
        if not (job.is_snapshot or self.server):  # such a program may do long eager work between its replays
            return
        began = time.monotonic()
        _synchronise(job.device)  # unlocked: the GPU may be waiting for another rank, and that for our next step
        with self._lock:
            if time.monotonic() - began > _GPU_WAS_BUSY_S:  # a long step, and no pause
                self._last_step = time.monotonic()
            elif job is self.running and self._is_idle(after_s):
                self._end(job, "idle")

    def _is_idle(self, for_s: float) -> bool:
        return not self._calls_under_way and time.monotonic() - self._last_step > for_s

    @log.guarded("ending a profile early")
    def interrupt(self, reason: str) -> None:
        """Ends and saves the running profile, for a `capture`, the program's own `profiler`, or its `exit`."""
        with self._lock:
            if job := self.running:
                self._end(job, reason)
                if reason == "capture" and not job.is_snapshot and job not in self._jobs:
                    self._add(Job(job.request, is_snapshot=False))  # still starting up; the next replaces this one

    def _add(self, job: Job) -> None:
        """A snapshot goes ahead of --profile-replays, unless that is running."""
        self._jobs.insert(len(self._jobs) if self.running or not job.is_snapshot else 0, job)
        self.active = True

    def _remove(self, job: Job) -> None:
        self._jobs.remove(job)
        self.active = bool(self._jobs)

    def _begin(self, job: Job) -> None:
        if job.is_snapshot and not (self._mailbox and self._mailbox.has_request()):
            self._remove(job)
            return
        try:
            if job.is_snapshot and self._mailbox:
                self._mailbox.answer(job.request.id, "begun", {})
            self._state.journal.expect_exit()
            cuda = torch_api.torch.cuda
            job.device = cuda.current_device() if cuda.is_initialized() else None
            _synchronise(job.device)
            job.profile = self._profilers.start(all_threads=True)
        except Exception as error:
            self._remove(job)
            self._answer(job, error=repr(error))
            raise
        self._last_step = time.monotonic()
        log.debug(f"profile {job.request.id} begins, after {job.steps_waited} steps")

    def _end(self, job: Job, reason: str) -> None:
        profile = job.profile
        if profile is None or not profile.can_stop_here:
            return
        self._jobs.remove(job)
        if job.is_snapshot and not job.withdrawn:
            self._answered = job.request.id
        began = time.monotonic()
        try:
            try:
                facts = self._describe(job, "complete" if job.is_complete else reason)
                profile.describe(**{METADATA_KEY: facts})
                _synchronise(job.device)
            finally:
                cupti.stop(profile)
            if not job.withdrawn:
                self._save(job, profile, facts, wait=reason == "exit")
        except Exception as error:
            self._answer(job, error=repr(error))
            raise
        finally:
            if reason in ("complete", "idle") and cupti.can_detach():
                log.guarded("detaching CUPTI")(cupti.detach)(self._profilers)
            self.active = bool(self._jobs)  # only now, so that a step on another thread has waited for the lock
        log.debug(
            f"profile {job.request.id} ends ({reason}), which held the program for {time.monotonic() - began:.2f} s"
        )

    def _describe(self, job: Job, reason: str) -> dict[str, Any]:
        facts = {"version": METADATA_VERSION, **self.server, "replays": job.replays, "ended": reason}
        if self.server:
            facts |= {"steps": job.steps, "step_times": compare(job.times_before, job.times_profiled)}
        return facts

    def _save(self, job: Job, profile: Profile, facts: dict[str, Any], *, wait: bool) -> None:
        """Compresses on another thread, unless `wait`. The export holds the interpreter's lock wherever it runs."""
        if job.is_snapshot and self._mailbox is not None:
            name = file_name("snapshot")
            path = self._mailbox.path(job.request.id, name)
        else:
            name = file_name("replay")
            path = os.path.join(self._state.settings.folder, name)
        profile.export(path)

        def finish() -> None:
            packing.pack(path)
            self._answer(job, file=name, facts=facts)

        if not job.is_snapshot:
            self._state.journal.write("replay_profile", file=name, replays=job.replays)
        if wait or not self.server:
            finish()
        else:
            thread = threading.Thread(target=finish, name="tracelens-pack", daemon=False)
            self._packing = [*filter(threading.Thread.is_alive, self._packing), thread]
            thread.start()

    @log.guarded("answering a snapshot request")
    def _answer(self, job: Job, **result: Any) -> None:
        if job.is_snapshot and self._mailbox is not None:
            self._answered = job.request.id
            self._mailbox.answer(job.request.id, "result", result)

    def _watch(self, mailbox: Mailbox) -> None:
        told, told_at = None, 0.0
        while not self._closed.wait(POLL_S):
            job = self._follow(log.guarded("reading a snapshot request")(mailbox.request)())
            if self.active:
                self.end_if_idle(_WATCHER_IDLE_S)
            if job is not None and time.monotonic() - told_at > _STATUS_S:
                status = {
                    "steps": job.steps,
                    "steps_waited": job.steps_waited,
                    "warming_up": self.warming_up,
                    "own_profiler": self._profilers.program_is_profiling,
                }
                if (job.request.id, status) != told:
                    told, told_at = (job.request.id, status), time.monotonic()
                    log.guarded("answering a snapshot request")(mailbox.answer)(job.request.id, "status", status)

    @log.guarded("following a snapshot request")
    def _follow(self, request: Request | None) -> Job | None:
        """Returns the request's job, if it has not ended. The job of any other request was withdrawn."""
        if request is None and not self.active:
            return None
        with self._lock:
            job = next((job for job in self._jobs if job.is_snapshot), None)
            if job is not None and job.request != request:
                if job.profile is None:
                    self._remove(job)
                else:
                    job.withdrawn = True
                return None
            if job is None and request is not None and request.id != self._answered:
                self._add(job := Job(request))
            return job


def _synchronise(device: int | None) -> None:
    """Also makes `device` this thread's, or the background thread would put a CUDA context on the first GPU."""
    if device is not None:
        torch_api.torch.cuda.set_device(device)
        torch_api.torch.cuda.synchronize()
