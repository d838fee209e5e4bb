"""The output folder: its names, and what happens to an earlier recording in it."""

import contextlib
import fcntl
import itertools
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from tracelens_graph.base import snapshots, workload_ranges
from tracelens_graph.record.injected.tracelens_recorder import captures, control, journal, steps

Tell = Callable[[str], object]  # shows the user a line
CAPTURES = captures.FOLDER
JOURNALS = journal.FOLDER
RANGES = workload_ranges.FILE_NAME
SHAPES = "target_kernel_tensor_shapes.json"
SUMMARY = "summary.md"
SAVED_TARGETS = "targets.json"
LAUNCH = ".launch"  # what the program needs from us: a script's copy, the user's registries
_LOCK = f"{LAUNCH}/lock"
_EARLIER = ".earlier"  # hidden, so that `report` does not take it for this recording
_RECORDED = (
    f"{CAPTURES}/graph_*_pid*.json.gz",
    f"{JOURNALS}/pid*.jsonl",
    "replay_*pid*.json.gz",
    f"{snapshots.FOLDER}/[0-9]*/snapshot_*pid*.json.gz",
    RANGES,
    SHAPES,
    SUMMARY,
)


@contextlib.contextmanager
def recording_into(folder: Path, tell: Tell) -> Iterator[None]:
    """Sets an earlier recording aside, unless another `record` is writing here now: one for each rank, say."""
    (folder / LAUNCH).mkdir(parents=True, exist_ok=True)
    (folder / control.FOLDER).mkdir(exist_ok=True)
    with (folder / _LOCK).open("a+b") as lock:
        if try_lock(lock.fileno()) and (place := _set_aside(folder)):
            tell(f"the earlier recording in {folder} is now in {place}")
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def is_being_recorded(folder: Path) -> bool:
    return is_locked(folder / _LOCK)


def is_locked(path: Path) -> bool:
    """Whether some process holds a lock on this file."""
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno())
    except FileNotFoundError:
        return False


def try_lock(descriptor: int) -> bool:
    """Take the lock, and return False only if another process holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some network file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


def _set_aside(folder: Path) -> Path | None:
    for path in (folder / control.FOLDER).glob("*"):
        if path.match("replays.*") or (path.suffix == ".process" and not is_locked(path)):
            path.unlink()
    files = [path for pattern in _RECORDED for path in folder.glob(pattern)]
    files += filter(snapshots.is_recorded_config, [folder / steps.CONFIG])
    if not files:
        return None
    place = next(path for number in itertools.count(1) if not (path := folder / _EARLIER / str(number)).exists())
    for path in files:
        moved = place / path.relative_to(folder)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    for emptied in {path.parent for path in files if snapshots.recording_of(path.parent)}:
        with contextlib.suppress(OSError):  # the user has put other files there
            emptied.rmdir()
    return place


@contextlib.contextmanager
def writable_by_anyone(folder: Path, *, restore: bool) -> Iterator[None]:
    """Let a container's unknown user write here. We make the subfolders, so that we can move their files later."""
    modes = {}
    for path in (folder, folder / CAPTURES, folder / JOURNALS, folder / control.FOLDER):
        path.mkdir(exist_ok=True)
        modes[path] = stat.S_IMODE(path.stat().st_mode)
        if modes[path] & 0o777 != 0o777:
            path.chmod(modes[path] | 0o777 | stat.S_ISVTX)
    try:
        yield
    finally:
        for path, mode in modes.items() if restore else ():
            with contextlib.suppress(OSError):
                path.chmod(mode)
