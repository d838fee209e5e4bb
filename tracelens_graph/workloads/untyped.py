"""Ops with shapes but no dtypes, as `emit_nvtx` writes them. Their kernels' names may show the dtype."""

import re

from msgspec.structs import replace

from perf_models import DType
from tracelens_graph.trace.ops import Op
from tracelens_graph.workloads.call import Call, Kernel
from tracelens_graph.workloads.operands import Tensor
from tracelens_graph.workloads.transfers import is_driver_call

BY_KERNEL = "the dtype is read from the kernel's name, since the trace has none"
# ATen's ops whose large tensors all have one dtype, and whose work does not turn on a scalar argument.
_PRODUCTS = re.compile(r"aten::(?:(?:add|b|badd|addb)?mm|(?:add)?mv|_\w*(?:flash|efficient|cudnn)_attention\w*)")
_ROW_WISE = re.compile(
    r"aten::(?:(?:add|sub|mul|div|neg|exp|sqrt|rsqrt|tanh|sigmoid|relu|clamp_min)_?|(?:gelu|silu)(?:_backward)?"
    r"|native_layer_norm|_fused_rms_norm|_softmax|_log_softmax)"
)
_ELEMENTS = {"BFloat16": DType.BF16, "c10::Half": DType.FP16, "float": DType.FP32}  # the narrowest decides
_CASTS = re.compile(r"WithCast|gpu_kernel_impl<|complex")  # the first two take operands of several dtypes


def with_dtype_of_kernels(call: Call) -> Call | None:
    """Return the call with a dtype for its op's tensors. None if they have one, or the kernels do not show it."""
    op = call.site.op
    if not op.has_tensors or any(arg.type for arg in op.args):
        return None
    mains = [kernel for kernel in call.kernels if not kernel.helper and not is_driver_call(kernel)]
    if _PRODUCTS.fullmatch(op.name):
        # `addmm` may copy its bias first.
        named = {None if kernel.facts.precision.narrow else kernel.facts.precision.floats for kernel in mains} - {None}
    else:
        named = set(map(_element_type, mains)) if _ROW_WISE.fullmatch(op.name) else set()
    if len(named) != 1 or not (dtype := named.pop()):
        return None
    args = tuple(replace(arg, type=Tensor(dtype, ()).trace_type) if arg.dims else arg for arg in op.args)
    return replace(call, site=replace(call.site, op=Op(op.name, args, op.attributes)))


def _element_type(kernel: Kernel) -> DType | None:
    name = kernel.facts.demangled
    return None if _CASTS.search(name) else next((dtype for word, dtype in _ELEMENTS.items() if word in name), None)
