import resource
import sys

import pytest

from tracelens_graph.record.injected.tracelens_recorder.frame_room import call_with_room

CALLS = 50


def launch():
    a = b = c = d = e = f = g = h = None
    return a, b, c, d, e, f, g, h


def page_faults_at(depth):
    if depth:
        return page_faults_at(depth - 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(CALLS):
        launch()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def test_the_call_gets_its_arguments_and_returns_its_result():
    assert call_with_room(dict, [("a", 1)], function=2) == {"a": 1, "function": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's page faults")
def test_no_depth_maps_memory_for_each_call():
    if max(map(page_faults_at, range(400))) < CALLS:
        pytest.skip("this Python has no such depth")
    assert max(min(call_with_room(page_faults_at, depth) for _ in range(2)) for depth in range(400)) < CALLS / 2
