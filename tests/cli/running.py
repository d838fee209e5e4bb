"""The command, in this process."""

from click.testing import CliRunner

from tracelens_graph.cli.main import main


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
