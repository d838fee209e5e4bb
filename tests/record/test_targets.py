"""Which callers are caught, what is recorded of a call, and how misses are explained."""

import json
import shlex
import sys

import pytest

from tests.record.programs import record


def test_every_holder_of_a_function_is_caught_once(tmp_path):
    files = {
        "kernels.py": """
            def launch(n): return n
            TABLE = {"fast": launch}
            def through_default(n, run=launch): return run(n)
        """,
        "compat.py": "from kernels import launch as renamed",
    }
    program = """
        import compat, kernels
        from kernels import launch
        launch(0), compat.renamed(1), kernels.TABLE["fast"](2), kernels.through_default(3)
    """
    run = record(tmp_path, program, "--target", "kernels:launch,compat:renamed", files=files)
    assert [call["arguments"] for call in run.events("call")] == [[{"name": "n", "value": n}] for n in range(4)]
    assert "missed" not in run.stderr


def test_a_wrapped_function_looks_and_fails_as_before(tmp_path):
    files = {"kernels.py": "def launch(a: int, *, b=2):\n    'Doc.'\n    return a / b"}
    program = """
        import inspect, pickle, kernels
        from kernels import launch
        print(inspect.signature(launch), launch.__doc__, inspect.getsource(launch).split()[-3:], launch(1))
        print(pickle.loads(pickle.dumps(launch)) is launch, type(kernels.__loader__).__name__)
        for arguments in ({"a": 1, "b": 0}, {}):
            try: launch(**arguments)
            except Exception as error: print(error)
    """
    assert record(tmp_path, program, "--target", "kernels:launch", files=files).stdout.splitlines() == [
        "(a: int, *, b=2) Doc. ['a', '/', 'b'] 0.5",
        "True SourceFileLoader",
        "division by zero",
        "launch() missing 1 required positional argument: 'a'",
    ]


def test_methods_closures_and_callables_without_code(tmp_path):
    files = {
        "kernels.py": """
            import functools
            class Base:
                def reduce(self, n): return n
            class Group(Base):
                def reduce(self, n): return super().reduce(n) + 1
                @staticmethod
                def still(n): return n + 2
                @classmethod
                def made(cls, n): return n + 3
                builtin = abs
            def make(k):
                return lambda n: n + k
            closure, partial = make(4), functools.partial(pow, 2)
            cached = functools.lru_cache(make(5))
        """
    }
    program = """
        from kernels import *
        group = Group()
        print(group.reduce(1), group.still(1), group.made(1), group.builtin(-1), closure(1), partial(3), cached(1))
        print(cached.cache_info().misses)
    """
    names = ["Group.reduce", "Group.still", "Group.made", "Group.builtin", "closure", "partial", "cached"]
    run = record(tmp_path, program, "--target", ",".join(f"kernels:{name}" for name in names), files=files)
    assert run.stdout == "2 3 4 1 5 8 6\n1\n"
    assert run.called() == names
    assert run.events("call")[0]["arguments"] == [{"name": "n", "value": 1}]


@pytest.mark.parametrize("module", ["__main__", "program"])
def test_a_function_of_the_script_itself(tmp_path, module):
    program = "import sys\ndef launch(n): pass\nlaunch(1)\nprint(sys.gettrace())"
    run = record(tmp_path, program, "--target", f"{module}:launch")
    assert (run.called(), run.stdout) == (["launch"], "None\n")


def test_a_lazy_attribute_is_wrapped_when_the_program_asks_for_it(tmp_path):
    files = {
        "lazy/__init__.py": """
            def __getattr__(name):
                if name != "launch": raise AttributeError(name)
                from lazy.inner import launch
                return launch
        """,
        "lazy/inner.py": "print('loaded')\ndef launch(): pass",
    }
    run = record(tmp_path, "import lazy\nprint('imported')\nlazy.launch()", "--target", "lazy:launch", files=files)
    assert (run.stdout, run.called()) == ("imported\nloaded\n", ["launch"])


def test_arguments_come_in_the_signatures_order_and_hold_no_data(tmp_path):
    files = {"kernels.py": "def launch(a, b=2, *rest, c=3, **more): pass"}
    program = """
        from kernels import launch
        launch(c=float("inf"), z="x" * 99, y=list(range(99)), a=(1, 2))
        launch(None, True, "nhd", 2**70)
    """
    first, second = record(tmp_path, program, "--target", "kernels:launch", files=files).events("call")
    assert first["arguments"] == [
        {"name": "a", "value": [1, 2]},
        {"name": "b", "value": 2},
        {"name": "c", "value": "inf"},
        {"name": "y", "type": "list"},
        {"name": "z", "type": "str"},
    ]
    values = [(argument["name"], argument["value"]) for argument in second["arguments"]]
    assert values == [("a", None), ("b", True), ("arg2", "nhd"), ("arg3", 2**70), ("c", 3)]


def test_each_miss_has_its_reason(tmp_path):
    files = {"kernels.py": "def idle(): pass\ndef left_out(): pass\nclass Kind: pass"}
    targets = "kernels:idle,kernels:gone,kernels:Kind,kernels:left_out,absent:f,__main__:g,vllm.unified_attention"
    run = record(tmp_path, "import kernels", "--json", "--target", targets, "--kernels", "[!l]*", files=files)
    assert {miss["id"]: miss["reason"] for miss in json.loads(run.stdout)["missed"]} == {
        "kernels:idle": "never called",
        "kernels:gone": "not found",
        "kernels:Kind": "not found",
        "kernels:left_out": "skipped",
        "absent:f": "not imported",
        "__main__:g": "not found",
        "vllm.unified_attention": "not imported",
    }
    assert "missed kernels:gone: not found (kernels has no gone)" in run.stderr
    assert "| kernels:idle | never called |" in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize("package", ["vllm/v1/attention/ops", "vllm/attention/ops"])
def test_the_registry_knows_old_and_new_paths(tmp_path, package):
    files = {f"{package}/triton_unified_attention.py": "def unified_attention(q): pass"}
    program = f"from {package.replace('/', '.')}.triton_unified_attention import *\nunified_attention(1)"
    run = record(tmp_path, program, "--json", files=files)
    assert (run.called(), json.loads(run.stdout)["missed"]) == (["unified_attention"], [])
    assert record(tmp_path, program, "--target", "sglang.*").called() == []


def test_a_registry_of_the_users(tmp_path):
    files = {"mine.toml": "[targets.mine]\nlocations = ['old:f', 'new:f']", "new.py": "def f(): pass"}
    assert record(tmp_path, "import new\nnew.f()", "--registry", "mine.toml", files=files).called() == ["f"]


AGENT = """
    import json, sys
    report = json.load(sys.stdin)
    assert [(miss["id"], miss["reason"]) for miss in report["missed"]] == [("kernels:old", "not found")]
    print("Try these: they are in kernels.py")
    print("- `kernels:new`")
    print("kernels:invented, os:system, kernels:a;b")
"""


def test_an_agents_answers_are_checked_and_used_by_the_next_run(tmp_path):
    files = {"kernels.py": "def new(): pass", "agent.py": AGENT}
    agent = ("--agent", shlex.join([sys.executable, "agent.py"]))
    run = record(tmp_path, "import kernels\nkernels.new()", "--target", "kernels:old", *agent, "--json", files=files)
    outcome = json.loads(run.stdout)["agent"]
    assert outcome["accepted"] == ["kernels:new"]
    assert set(outcome["rejected"]) == {"kernels:invented", "os:system", "kernels:a;b"}
    assert record(tmp_path, "import kernels\nkernels.new()").called() == ["new"]


@pytest.mark.parametrize(("agent", "message"), [("./absent", "cannot be run"), ("false", "failed with exit status 1")])
def test_a_failing_agent_costs_neither_the_summary_nor_the_exit_status(tmp_path, agent, message):
    run = record(tmp_path, "raise SystemExit(5)", "--target", "absent:f", "--agent", agent, status=5)
    assert message in run.stderr
    assert run.files("out/summary.md")
