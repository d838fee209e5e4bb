"""A model's figures, worked out once for all the tables."""

from msgspec import Struct

from perf_models import Device, Model, roofline


class Limit(Struct, frozen=True, gc=False):
    """The fields of a `Roofline`, in a record that is several times as quick to make for each shape."""

    compute_us: float
    memory_us: float
    attainable_time_us: float
    precision: str
    peak_tflops: float
    assumptions: tuple[str, ...]

    @property
    def time_us(self) -> float:
        return max(self.compute_us, self.memory_us)


class Cost(Struct, frozen=True, gc=False):
    flops: float
    bytes: float
    fewest_bytes: float
    most_bytes: float


def cost_of(model: Model | None) -> Cost | None:
    if model is None:
        return None
    moved = model.bytes
    return Cost(model.flops, moved, *(model.bytes_range or (moved, moved)))


def limit_of(model: Model | None, device: Device | None) -> Limit | None:
    found = roofline(model, device) if model and device else None
    return Limit(**vars(found)) if found else None
