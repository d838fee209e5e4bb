"""The `tracelens-graph` command, and the one place where an error becomes a line and an exit status."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.progress import OBJECTS_PER_COLLECTION
from tracelens_graph.base.text import printable

BAD_INPUT = 2
INTERRUPTED = 130
# Each is the function NAME of cli/NAME.py.
_COMMANDS = ("report", "compare", "project", "record", "snapshot", "targets", "demo")


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"tracelens-graph: {printable(message)}", err=True)
    sys.exit(status)


class _Commands(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"tracelens_graph.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(OBJECTS_PER_COLLECTION)  # nearly all objects stay in use until the command ends
        try:
            return super().invoke(ctx)
        except TraceError as error:
            _fail(str(error), BAD_INPUT)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of our output has gone
        except OSError as error:
            _fail(describe_os_error(error), BAD_INPUT)
        except MemoryError:
            _fail("out of memory", BAD_INPUT)
        except KeyboardInterrupt:
            _fail("interrupted", INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tracelens-graph")
def main() -> None:
    """Ops, shapes and rooflines for the kernels of CUDA and HIP graph replays."""
    atexit.register(gc.freeze)  # else Python's exit searches every module for garbage, for a tenth of a second
