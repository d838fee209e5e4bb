"""Acting when a frame returns rests on how CPython frees frames, so it is tested without torch, on every Python."""

import sys

from tracelens_graph.record.injected.tracelens_recorder import stack


def function_in(module):
    return eval("lambda inner: inner()", {"__name__": module})


def test_the_action_runs_once_as_the_outermost_call_of_a_model_returns():
    seen, model, op = [], function_in("torch.nn.modules.module"), function_in("torch._ops")

    def note():
        seen.append("returned")

    def watch():
        stack.when_returns(stack.forward_pass(), note)
        return len(stack.op_frames(sys._getframe()))

    model(lambda: seen.extend([op(watch), model(watch)]))
    assert seen == [1, 0, "returned"]
    assert stack.forward_pass() is None


def test_each_call_has_a_number_of_its_own():
    model = function_in("torch.nn.modules.module")
    pairs = [model(lambda: [stack.number_of(stack.forward_pass()) for _ in range(2)]) for _ in range(3)]
    assert [len(set(pair)) for pair in pairs] == [1, 1, 1]
    assert len({first for first, _ in pairs}) == 3


def test_a_debugger_still_sees_a_watched_frame():
    seen, before = [], sys.gettrace()

    def trace(frame, event, _):
        if frame.f_code.co_name != "watched":
            return None
        seen.append(event)
        return trace

    def watched():
        stack.when_returns(sys._getframe(), lambda: seen.append("action"))

    sys.settrace(trace)
    try:
        watched()
    finally:
        sys.settrace(before)
    assert seen == ["call", "line", "return", "action"]
