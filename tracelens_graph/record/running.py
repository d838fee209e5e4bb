"""Runs the user's program as a shell would: its streams, its signals and its exit status pass through."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from tracelens_graph.base.errors import TraceError
from tracelens_graph.record import signals


def run(command: Sequence[str], variables: Mapping[str, str], *, keep_stdout_free: bool) -> int:
    """Return the program's exit status, which is 128 plus the signal's number if one killed it."""
    with signals.start_witness(command) as witness:
        try:
            program = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                close_fds=False,
                stdout=sys.__stderr__ if keep_stdout_free else None,
            )
        except OSError as error:
            raise TraceError(f"{command[0]}: cannot be run: {error.strerror}") from None
        with signals.forwarding(program, witness):
            status = program.wait()
    return 128 - status if status < 0 else status
