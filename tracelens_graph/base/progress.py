"""Progress bars and stage timings."""

import gc
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("tracelens_graph")
OBJECTS_PER_COLLECTION = 1_000_000


@contextmanager
def progress_bar(title: str, total: int, unit: str, shown: bool | None) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar. With `shown=None` it shows on a terminal, and only for long work."""
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=title, total=total, unit=unit, unit_scale=unit == "B", leave=False, delay=0 if shown else 0.5
    ) as bar:
        yield bar.update


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Log the time of a stage."""
    start = time.perf_counter()
    with _rare_garbage_collection():
        yield
    log.info("%s took %.3f s", name, time.perf_counter() - start)


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Collect garbage less often, for work whose objects stay in use."""
    thresholds = gc.get_threshold()
    is_raised = 0 < thresholds[0] < OBJECTS_PER_COLLECTION  # else the program or an outer block has seen to it
    if is_raised:
        gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        if is_raised:
            gc.set_threshold(*thresholds)
