"""Launchers as ops, in the profiles of real torch on the CPU."""

import json
import textwrap

import pytest

from tests.record.programs import record

pytestmark = pytest.mark.torch

KERNELS = {
    "kernels.py": """
        import sys
        def scale(x, weight=None, eps=1.0):
            return x * 2 + eps
        def is_wrapped():
            return sys._getframe(1).f_code.co_name != "<module>"
    """
}


def profiled(body, before="", after=""):
    inside = textwrap.indent(textwrap.dedent(body), "    ")
    head = f"import torch\n{textwrap.dedent(before)}\nwith torch.profiler.profile(record_shapes=True) as profile:\n"
    return f"{head}{inside}\nprofile.export_chrome_trace('trace.json')\n{textwrap.dedent(after)}"


def test_inputs_keep_their_places_types_and_strides(tmp_path):
    body = """
        x = torch.full((3, 4), 123456.0, dtype=torch.bfloat16)
        launch(eps=1.0, pair=(x, torch.ones(3)), big=2**70, other=object(), x=x.T, many=[x, x], last=x[0])
        try: launch(x, None, None, None, None, 0, x)
        except ZeroDivisionError: pass
    """
    files = {"kernels.py": "def launch(x, other, big, pair, many, eps, last): return 1 / eps"}
    run = record(tmp_path, profiled(body, "from kernels import launch"), "--target", "kernels:launch", files=files)
    op, _ = (event["args"] for event in run.ops())
    assert op["Input Dims"] == [[4, 3], [], [], [3, 4], [3], [[3, 4], [3, 4]], [], [4]]
    assert op["Input type"][3:7] == ["c10::BFloat16", "float", "TensorList", "Scalar"]
    assert op["argument_names"] == "x,other,big,pair.0,pair.1,many,eps,last"
    first = run.events("call")[0]["arguments"][0]
    assert first == {"name": "x", "shape": [4, 3], "dtype": "bfloat16", "strides": [1, 4]}
    assert not any("123" in json.dumps(call["arguments"]) for call in run.events("call"))


def test_with_records_off_wrappers_exist_only_while_a_profiler_runs(tmp_path):
    before = """
        import types, kernels, math
        from math import hypot
        held = types.SimpleNamespace(scale=kernels.scale)
        print(kernels.is_wrapped(), type(hypot).__name__)
    """
    body = "print(kernels.is_wrapped())\nheld.scale(torch.ones(5))\nhypot(3, 4)"
    program = profiled(body, before, "print(kernels.is_wrapped(), type(hypot).__name__)")
    targets = "kernels:scale,kernels:is_wrapped,math:hypot"
    run = record(tmp_path, program, "--target", targets, "--sample-rate", 0, files=KERNELS)
    assert run.stdout.split() == ["False", "builtin_function_or_method", "True", "False", "builtin_function_or_method"]
    assert run.op_dims()[1:] == [("scale", [[5], [], []]), ("hypot", [[], []])]
    assert (run.events("call"), len(run.events("activated"))) == ([], 3)


@pytest.mark.parametrize("rate", [0, 1])
def test_compile_neither_breaks_nor_recompiles(tmp_path, rate):
    before = """
        from kernels import scale
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph
        whole = torch.compile(lambda x: scale(x) + 1, fullgraph=True, backend=backend)
        itself = torch.compile(scale, fullgraph=True, backend=backend)
        x = torch.ones(2)
        whole(x), itself(x)
    """
    after = """
        print(whole(x).tolist(), len(graphs))
        import tracelens_recorder
        tracelens_recorder.uninstall()
        print(whole(x).tolist())
    """
    program = profiled("whole(x), itself(x)", before, after)
    run = record(tmp_path, program, "--target", "kernels:scale", "--sample-rate", rate, files=KERNELS)
    assert run.stdout == "[4.0, 4.0] 2\n[4.0, 4.0]\n"


def test_a_launcher_at_a_graph_break_is_still_an_op(tmp_path):
    files = {"kernels.py": "import torch\n@torch.compiler.disable\ndef opaque(x): return x + 1"}
    before = (
        "from kernels import opaque\nf = torch.compile(lambda x: opaque(x * 2) * 3, backend='eager')\nf(torch.ones(7))"
    )
    run = record(
        tmp_path, profiled("print(f(torch.ones(7))[0].item())", before), "--target", "kernels:opaque", files=files
    )
    assert (run.stdout, run.op_dims()) == ("9.0\n", [("opaque", [[7]])])


def test_the_body_of_a_custom_op_gets_no_second_op(tmp_path):
    kernels = """
        import torch
        def low(x): return x + 1
        def high(x: torch.Tensor) -> torch.Tensor: return x + 1
        library = torch.library.Library("demo", "FRAGMENT")
        library.define("low(Tensor x) -> Tensor")
        library.impl("low", low, "CPU")
        as_op = torch.library.custom_op("demo::high", high, mutates_args=())
    """
    program = profiled("x = torch.ones(2)\ntorch.ops.demo.low(x), as_op(x), low(x)", "from kernels import *")
    run = record(tmp_path, program, "--target", "kernels:low,kernels:high,kernels:as_op", files={"kernels.py": kernels})
    assert [op["name"] for op in run.ops()] == ["demo::low", "demo::high", "low"]
    assert "kernels:as_op: skipped (it is a torch op" in run.stderr


def test_both_paths_of_compile_ops(tmp_path):
    files = {
        "aiter/jit/core.py": """
            import torch
            library = torch.library.Library("aiter", "FRAGMENT")
            def compile_ops(module, ffi_type="pybind", registered=False):
                def decorator(declaration):
                    def through_ctypes(*args, **kwargs): return "ctypes"
                    def through_pybind(*args, **kwargs): return "pybind"
                    if not registered:
                        return through_ctypes if ffi_type == "ctypes" else through_pybind
                    library.define(f"{declaration.__name__}(Tensor x) -> ()")
                    library.impl(declaration.__name__, lambda x: None, "CPU")
                    return lambda *args: getattr(torch.ops.aiter, declaration.__name__)(*args)
                return decorator
        """,
        "aiter/ops.py": """
            from aiter.jit.core import compile_ops
            @compile_ops("asm", ffi_type="ctypes")
            def gemm_asm(x, w): ...
            @compile_ops("ck")
            def gemm_ck(x, w): ...
            @compile_ops("ck", registered=True)
            def norm(x): ...
        """,
    }
    body = "x, w = torch.ones(2, 8), torch.ones(4, 8)\nprint(gemm_asm(w=w, x=x), gemm_ck(x, w), norm(x))"
    run = record(tmp_path, profiled(body, "from aiter.ops import *"), "--target", "aiter.compile_ops", files=files)
    assert run.stdout == "ctypes pybind None\n"
    pair = [[2, 8], [4, 8]]
    assert run.op_dims() == [("aiter::gemm_asm", pair), ("aiter::gemm_ck", pair), ("aiter::norm", [[2, 8]])]
    assert run.called() == ["aiter::gemm_asm", "aiter::gemm_ck", "aiter::norm"]
    assert "missed" not in run.stderr


# Triton's and Inductor's launch paths in outline; scripts/check_recorder_gpu.py runs the real ones.
TRITON = {
    "triton/runtime/jit.py": """
        import inspect
        class Launchable:
            def __getitem__(self, grid):
                return lambda *args, **kwargs: self.run(*args, grid=grid, warmup=False, **kwargs)
        class JITFunction(Launchable):
            def __init__(self, fn): self.fn = fn
            def run(self, *args, grid, warmup, num_warps=4, **kwargs):
                bound = inspect.signature(self.fn).bind(*args, **kwargs).arguments
                return grid(bound) if callable(grid) and not warmup else grid
    """,
    "triton/runtime/autotuner.py": """
        from triton.runtime.jit import Launchable
        class Autotuner(Launchable):
            def __init__(self, fn): self.fn = fn
            def _bench(self, *args, **kwargs): self.fn.run(*args, **kwargs)
            def run(self, *args, **kwargs):
                for block in (8, 16, 32): self._bench(*args, **kwargs, BLOCK=block)
                return self.fn.run(*args, **kwargs, BLOCK=16, num_warps=8)
    """,
    "kernels.py": """
        from triton.runtime.autotuner import Autotuner
        from triton.runtime.jit import JITFunction
        @JITFunction
        def add_kernel(X, Y, n): ...
        @Autotuner
        @JITFunction
        def fused_kernel(X, n, BLOCK): ...
        @JITFunction
        def other_kernel(X): ...
    """,
}


def test_a_triton_launch_is_one_op_and_one_record_with_its_grid(tmp_path):
    body = """
        x, asked = torch.ones(64), []
        add_kernel.run(x, x, 64, grid=(1,), warmup=True)
        add_kernel[(2, 3)](x, n=64, Y=x[:8])
        print(fused_kernel[lambda meta: asked.append(1) or (meta["n"] // meta["BLOCK"],)](x, 64), len(asked))
        other_kernel[(1,)](x)
    """
    options = ("--kernels", "add_kernel,*fused*", "--target", "kernels:fused_kernel")
    run = record(tmp_path, profiled(body, "from kernels import *"), *options, files=TRITON)
    assert run.stdout == "(4,) 4\n"
    assert run.op_dims() == [("add_kernel", [[64], [8], []]), ("fused_kernel", [[64], [], []])]
    plain, tuned = run.events("call")
    assert (plain["grid"], tuned["grid"], tuned["kind"]) == ([2, 3], [4], "triton")
    assert [(item["name"], item["value"]) for item in tuned["arguments"][1:]] == [
        ("n", 64),
        ("BLOCK", 16),
        ("num_warps", 8),
    ]
    assert "missed" not in run.stderr


def test_discovery_is_filtered_and_reported_apart(tmp_path):
    files = {
        "kernels.py": """
            import torch
            def asked(x): return x
            def found(x: torch.Tensor, n: int): return x
            def untyped(x): return x
            def sizes(n: int): return n
            def no_tensor_passed(n): return n
            def is_aligned(x): return True
        """,
        "unused.py": "import torch\ntorch.set_default_device('meta')\ndef launch(x): pass",
    }
    body = "x = torch.ones(3)\nasked(x), found(x, 1), untyped(x), sizes(1), no_tensor_passed(1), is_aligned(x)"
    program = profiled(body, "from kernels import *", "print(torch.ones(1).device)")
    run = record(tmp_path, program, "--trace-all", "--target", "kernels:asked,unused:launch", files=files)
    shapes = run.document("target_kernel_tensor_shapes.json")
    assert (list(shapes["targets"]), list(shapes["discovered"])) == (["asked"], ["found", "untyped"])
    assert [op["name"] for op in run.ops()] == ["asked", "found", "untyped"]
    assert run.stdout == "cpu\n"


def test_without_the_private_api_launchers_are_annotations(tmp_path):
    before = """
        import tracelens_recorder, kernels
        tracelens_recorder.uninstall()
        del torch._C._profiler._RecordFunctionFast
        tracelens_recorder.install()
    """
    run = record(tmp_path, profiled("kernels.scale(torch.ones(5))", before), "--target", "kernels:scale", files=KERNELS)
    (annotation,) = run.trace("trace.json", "user_annotation")
    assert (annotation["name"], annotation["args"]["Input Dims"][0]) == ("tracelens_op#scale(x,weight,eps)", [5])
