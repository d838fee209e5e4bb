"""Which targets gave no calls, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from tracelens_graph.base.grouping import grouped
from tracelens_graph.record.injected.tracelens_recorder.registry import Target
from tracelens_graph.record.probing import package_of
from tracelens_graph.record.recording import LogEvent, Recording

NOT_IMPORTED, NOT_FOUND, NEVER_CALLED, SKIPPED = "not imported", "not found", "never called", "skipped"


class Miss(NamedTuple):
    id: str
    reason: str
    detail: str
    locations: tuple[str, ...]
    asked: bool


def find_missed(targets: Sequence[Target], recording: Recording) -> list[Miss]:
    """Return the targets without calls. One that the user did not ask for counts only if its module was imported."""
    called = {*recording.launchers, *(event.decorator for event in recording.of("called"))}
    events = grouped(recording.events, lambda event: event.id)
    misses = []
    for target in targets:
        own = events[target.id]
        if (own or target.asked) and not any(event.event == "activated" and event.target in called for event in own):
            misses.append(Miss(target.id, *_explain(target, own, recording), target.locations, target.asked))
    return sorted(misses, key=lambda miss: not miss.asked)


def _explain(target: Target, events: Sequence[LogEvent], recording: Recording) -> tuple[str, str]:
    by_kind = {event.event: event for event in events}
    if "activated" in by_kind:
        always = all(start.settings.sample_rate and start.settings.max_records for start in recording.of("start"))
        when = "" if always else " while a profiler ran"
        return NEVER_CALLED, f"no call came{when}, unless in code that torch.compile had inlined"
    if "skipped" in by_kind:
        return SKIPPED, by_kind["skipped"].detail
    if "not_found" in by_kind:
        return NOT_FOUND, by_kind["not_found"].detail
    if package_of(target.locations[0]) == "__main__" and recording.of("start"):
        return NOT_FOUND, "the script does not define it"
    modules = dict.fromkeys(location.partition(":")[0] for location in target.locations)
    return NOT_IMPORTED, f"no process imported {' or '.join(modules)}"
