"""Convolutions and pooling, whose output's size follows from the window."""

from math import prod

from perf_models import Conv, DType, Reduction
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.trace.ops import Dims
from tracelens_graph.workloads.cues import fp32_arithmetic, kernels_say
from tracelens_graph.workloads.operands import Operands, Unfit, require

_NO_WINDOW = "the trace does not record the stride and the padding; a newer PyTorch does"


def read_conv(operands: Operands) -> Estimate:
    x, weight = operands.tensor("x", 3, 4, 5), operands.tensor("w", 3, 4, 5)
    gradient, transposed = operands.optional("gradient"), bool(operands.roles.get("transposed"))
    require(x.rank == weight.rank)
    channels = x.dims[1]
    if transposed:
        groups = operands.integer("groups") or 1
        out_channels = weight.dims[1] * groups
    else:
        groups, out_channels = channels // weight.dims[1], weight.dims[0]
        require(groups * weight.dims[1] == channels)
    wanted = operands.roles.get("wanted")
    require(gradient is None or isinstance(wanted, list), "the trace does not record which gradients are computed")
    gradients = sum(map(bool, wanted[:2])) if gradient and wanted else 0
    require(gradient is None or gradients)
    compute, assumptions = fp32_arithmetic(operands.call, x.dtype)
    model = Conv(
        batch=x.dims[0],
        in_channels=channels,
        out_channels=out_channels,
        input_size=x.dims[2:],
        output_size=gradient.dims[2:] if gradient else _output_size(operands, x.dims[2:], weight.dims[2:], transposed),
        kernel_size=weight.dims[2:],
        x=x.dtype,
        groups=groups,
        transposed=transposed,
        gradients=gradients,
        compute=compute,
    )
    is_indirect = kernels_say(operands.call, "winograd|fft|sp3asm")
    return Estimate(model, assumptions, above_cause="Winograd or FFT, which need fewer FLOPs" if is_indirect else "")


def read_old_conv_gradient(operands: Operands) -> Estimate:
    """Before PyTorch 1.11 each gradient had an op, which got the size of its result as a list."""
    raise Unfit("the trace does not record the size of the gradient; a newer PyTorch does")


def read_pooling(operands: Operands) -> Estimate:
    x, axes = operands.tensor("x"), int(operands.roles["axes"])
    window = _per_axis(operands, "window", axes)
    strided = operands.bound({"dilation": 1, **operands.roles, "stride": operands.roles["stride"] or list(window)})
    require(x.rank > axes)
    outputs = prod(x.dims[:-axes]) * prod(_output_size(strided, x.dims[-axes:], window, transposed=False))
    indices = DType.INT64 if operands.roles.get("gives_index") else None
    return Estimate(Reduction(elements=x.numel, outputs=outputs, x=x.dtype, out=x.dtype, indices=indices))


def _output_size(operands: Operands, size: Dims, window: Dims, transposed: bool) -> Dims:
    strides, paddings, dilations = (_per_axis(operands, role, len(size)) for role in ("stride", "padding", "dilation"))
    require(min(strides) > 0)
    # What the window takes from an axis, less the padding.
    losses = [d * (k - 1) + 1 - 2 * p for k, d, p in zip(window, dilations, paddings, strict=True)]
    if transposed:
        extras = _per_axis(operands, "output_padding", len(size))
        output = [(n - 1) * s + loss + e for n, s, loss, e in zip(size, strides, losses, extras, strict=True)]
    else:
        output = [(n - loss) // s + 1 for n, s, loss in zip(size, strides, losses, strict=True)]
    require(min(output) > 0)
    return tuple(output)


def _per_axis(operands: Operands, role: str, axes: int) -> Dims:
    values = operands.sizes(role)
    if not values or len(values) not in (1, axes):
        raise Unfit(_NO_WINDOW)
    return values * (axes // len(values))
