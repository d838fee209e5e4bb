"""Traces of single calls, with strides and scalars, and the files made from them."""

import csv

from tests.builders import BF16, api, kernel, op
from tests.reports import GEMM, report_of

FP8 = "c10::Float8_e4m3fn"


def tensor(dims, strides=None, dtype=BF16):
    contiguous = [1]
    for size in reversed(dims[1:]):
        contiguous.insert(0, contiguous[0] * size)
    return dtype, dims, strides or contiguous[: len(dims)], ""


def turned(rows, columns, dtype=BF16):
    return tensor([rows, columns], [1, rows], dtype)


def _input(value):
    if isinstance(value, tuple):
        return value
    return ("", [], [], "") if value is None else ("Scalar", [], [], str(value))


def call(name, *inputs, kernel_name=GEMM, at=0, dur=50, **named):
    """An eager op with one kernel. Named inputs are passed as the recorder passes a Triton kernel's."""
    types, dims, strides, values = map(list, zip(*map(_input, inputs or named.values()), strict=True))
    args = {
        "Input Strides": strides,
        "Concrete Inputs": values,
        **({"argument_names": ",".join(named)} if named else {}),
    }
    start = 10 + 1000 * at
    return [
        op(name, start - 3, 2.5, dims, types, args=args),
        api(at + 1, start - 2),
        kernel(kernel_name, at + 1, start, dur, grid=[1, 1, 1], block=[128, 1, 1]),
    ]


def experts_product(tokens, x, w, out, *, top_k, at=0, **more):
    """vLLM's fused_moe_kernel on 8 experts, with 2 for each token."""
    padded = tokens * 2 + 8 * 15
    return call(
        "fused_moe_kernel",
        kernel_name="fused_moe_kernel",
        at=at,
        a_ptr=x,
        b_ptr=w,
        c_ptr=out,
        topk_weights_ptr=tensor([tokens, 2], dtype="float"),
        sorted_token_ids_ptr=tensor([padded], dtype="int"),
        expert_ids_ptr=tensor([-(-padded // 16)], dtype="int"),
        num_tokens_post_padded_ptr=tensor([1], dtype="int"),
        N=w[1][1],
        EM=padded,
        num_valid_tokens=tokens * 2,
        BLOCK_SIZE_M=16,
        BLOCK_SIZE_N=64,
        **{"top_k": top_k, "compute_type": None, **more},
    )


def expert_layer(tokens, at=0, dtype=BF16, **more):
    """A hidden size of 512, and experts that are 128 wide."""
    up = (tensor([tokens, 512], dtype=dtype), tensor([8, 256, 512], dtype=dtype), tensor([tokens, 2, 256]))
    down = (tensor([tokens * 2, 128], dtype=dtype), tensor([8, 512, 128], dtype=dtype), tensor([tokens, 2, 512]))
    return experts_product(tokens, *up, top_k=2, at=at, **more) + experts_product(
        tokens, *down, top_k=1, at=at + 1, **more
    )


def written(folder, events, name, **options):
    """Write one format, and return its folder."""
    report_of(folder, events, **options).write(folder / "out", formats=name)
    return folder / "out" / name


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))
