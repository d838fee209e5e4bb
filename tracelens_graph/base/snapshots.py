"""Where a recording keeps its snapshots, and what the recorder wrote into each one's metadata."""

from pathlib import Path

import msgspec

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.user_files import read_mapping

FOLDER = "snapshots"  # holds 1/, 2/, ..., each with one trace for each process
CAPTURES = "capture"
JOURNALS = "workloads"  # every recording has this folder, from its start
METADATA_KEY = "tracelens_graph"
VERSION = 1


class StepTime(msgspec.Struct, frozen=True):
    """The median wall time of steps like one phase's median step in the profile. A draft model's work is included."""

    phase: str
    requests: int
    tokens: int
    timed_steps: int
    wall_us: float  # just before the profile began
    profiled_wall_us: float | None = None  # under the profiler

    def describe(self) -> str:
        profiled = f", and {self.profiled_wall_us / 1e3:.2f} ms with it" if self.profiled_wall_us else ""
        return (
            f"A {self.phase} step of {self.requests} request{'s' * (self.requests != 1)} took "
            f"{self.wall_us / 1e3:.2f} ms without the profiler (median of {self.timed_steps}){profiled}"
        )


class SnapshotFacts(msgspec.Struct, frozen=True):
    """A field is None or empty where the program is no known server."""

    server: str | None = None  # "vllm" or "sglang"
    release: str | None = None
    steps: int | None = None
    replays: int = 0
    ended: str = "complete"  # or why it was cut short: idle, capture, profiler, exit
    step_times: tuple[StepTime, ...] = ()
    tensor_parallel: int | None = None
    pipeline_parallel: int | None = None
    data_parallel: int | None = None
    expert_parallel: int | None = None
    dtype: str | None = None
    kv_dtype: str | None = None  # in the server's spelling, such as "fp8" or "float8_e4m3fn"
    quantization: str | None = None

    @property
    def step_time(self) -> StepTime | None:
        """That of the phase with the most timed steps."""
        return max(self.step_times, key=lambda time: time.timed_steps, default=None)


def snapshots_in(recording: Path) -> list[Path]:
    """The folders of a recording's snapshots, the oldest first."""
    folders = {path.parent for path in recording.glob(f"{FOLDER}/[0-9]*/*") if path.parent.name.isdecimal()}
    return sorted(folders, key=lambda path: int(path.name))


def recording_of(folder: Path) -> Path | None:
    """The recording that holds this snapshot folder; None for any other folder."""
    folder = folder.resolve()
    return folder.parent.parent if folder.name.isdecimal() and folder.parent.name == FOLDER else None


def recorded_config(member: Path) -> Path | None:
    """Return the config.json of the recording that is or holds this trace or capture. None if there is none."""
    folder = (member if member.is_dir() else member.parent).absolute()
    folders = (recording_of(folder) or folder, *[folder.parent] * (folder.name == CAPTURES))
    return next(filter(is_recorded_config, (each / "config.json" for each in folders)), None)


def is_recorded_config(path: Path) -> bool:
    """Return whether the recorder wrote this config.json, and not the user."""
    try:
        return path.is_file() and METADATA_KEY in read_mapping(path)
    except TraceError:
        return False
