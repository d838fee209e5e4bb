"""A model's figures, worked out once for all the tables."""

from msgspec import Struct

from perf_models import Device, Model, Roofline, roofline


class Cost(Struct, frozen=True, gc=False):
    flops: float
    bytes: float
    fewest_bytes: float
    most_bytes: float
    roofline: Roofline | None


def cost_of(model: Model | None, device: Device | None) -> Cost | None:
    if model is None:
        return None
    moved, limit = model.bytes, roofline(model, device) if device else None
    return Cost(model.flops, moved, *(model.bytes_range or (moved, moved)), limit)
