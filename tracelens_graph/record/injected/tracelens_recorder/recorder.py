"""Puts the recorder's parts together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from types import ModuleType

from . import dynamo, log, registry, torch_api
from .experts import ExpertCounter
from .graphs import Graphs
from .patches import replace
from .profiles import Profilers, raise_kineto_limits
from .replays import ReplayHooks
from .servers import SERVERS
from .settings import Settings, from_environment
from .snapshots import Snapshots
from .state import State
from .steps import StepHooks
from .targets import TargetHooks
from .triton_hooks import TritonHooks


def start(environment: Mapping[str, str]) -> ExitStack:
    """Closing the result undoes it all."""
    state = State(from_environment(environment))
    log.verbose = state.settings.debug
    raise_kineto_limits(state.undo)
    targets = TargetHooks(state, _chosen_targets(state.settings))

    def on_profiler_change(running: bool) -> None:
        steps.end_mark()
        if running:
            targets.retry()
        state.patches.follow_profiler(running)

    def give_way() -> None:
        steps.end_mark()
        snapshots.interrupt("profiler")
        graphs.give_way()

    profilers = Profilers(on_profiler_change, give_way)
    snapshots = Snapshots(state, profilers)
    steps = StepHooks(state, snapshots)
    graphs = Graphs(state, profilers, ReplayHooks(snapshots, steps))

    def on_torch(torch: ModuleType) -> None:
        torch_api.bind(torch)
        state.journal.open()
        profilers.install(state.undo)
        graphs.install()
        state.at_exit.append(snapshots.close)

    def on_dynamo(module: ModuleType) -> None:
        replace(state.undo, module.UserFunctionVariable, "__init__", dynamo.noting_traced)

    state.imports.watch("torch", on_torch)
    state.imports.watch("torch._dynamo.eval_frame", dynamo.exempt_recorder)
    state.imports.watch("torch._dynamo.variables.functions", on_dynamo)
    if state.settings.count_experts:
        ExpertCounter(state).install(site for server in SERVERS for site in server.EXPERT_SITES)
    TritonHooks(state).install()
    targets.install()
    for server in SERVERS:
        server.install(steps)
    state.imports.start()
    if hasattr(os, "register_at_fork"):
        for reset in (state.after_fork, state.patches.after_fork, graphs.begin_process, snapshots.begin_process):
            os.register_at_fork(after_in_child=log.guarded("following a fork")(reset))

    stop = ExitStack()
    for step in (state.journal.close, state.undo.close, state.patches.remove, state.imports.stop, state.finish):
        stop.callback(log.guarded("removing the recorder")(step))  # they run from last to first
    return stop


def _chosen_targets(settings: Settings) -> list[registry.Target]:
    known: dict[str, registry.Target] = {}
    for path in (registry.BUILT_IN, *settings.registries):
        known.update(log.guarded(f"reading the registry {path}")(registry.read)(path) or {})
    targets, unknown = registry.choose(known, settings.targets)
    for name in unknown:
        log.warn(f"{name!r} is neither MODULE:ATTR nor an id of the registry")
    return targets
