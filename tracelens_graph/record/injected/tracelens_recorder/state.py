"""What the recorder's parts share in one process."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any

from . import log
from .arguments import Parameters
from .imports import ImportWatcher
from .journal import Journal
from .launchers import Launcher
from .patches import LauncherPatches
from .settings import Settings


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.server_packages: list[str] = []  # those that the modules in `servers` watch
        self.undo = ExitStack()
        self.at_exit = [self._write_totals]  # run from last to first, and perhaps twice
        self.journal = Journal(settings, self.finish)
        self.imports = ImportWatcher()
        self.patches = LauncherPatches(always=settings.records_calls)
        self._launchers: list[Launcher] = []
        self._totals: dict[str, int] = {}

    def launcher(self, name: str, target: str, kind: str, parameters: Parameters, **traits: Any) -> Launcher | None:
        """None for a name that the allowlist leaves out."""
        if not self.allows(name):
            log.debug(f"{target}: not in the allowlist")
            return None
        launcher = Launcher(name, target, kind, parameters, self.journal, self.settings.sample_rate, **traits)
        self._launchers.append(launcher)
        return launcher

    def allows(self, name: str) -> bool:
        return self.settings.allows(name, name.rpartition("::")[2].rpartition(".")[2])

    @property
    def in_server(self) -> bool:
        return any(package in sys.modules for package in self.server_packages)

    @property
    def _spares_serving(self) -> bool:
        """Whether launchers are left alone once graphs serve the requests. Not if the user has set the records."""
        defaults = Settings(self.settings.folder)
        chosen = self.settings.sample_rate, self.settings.max_records
        is_default = chosen == (defaults.sample_rate, defaults.max_records)
        return self.in_server and (is_default or not self.settings.records_calls)

    def begin_capturing(self) -> None:
        """A server's captures hold its launchers' shapes, so records of them would only cost time and space."""
        if self._spares_serving:
            self.journal.end_calls()
            self.patches.keep_applied(True)  # cheaper than switching them for each profile

    def end_capturing(self) -> None:
        if self._spares_serving:
            self.patches.keep_applied(False)
            self._write_totals()  # now, since servers kill their workers

    def after_fork(self) -> None:
        self.journal.begin_process()
        self._totals = {}
        for launcher in self._launchers:
            launcher.calls = 0

    def finish(self) -> None:
        for step in reversed(self.at_exit):
            log.guarded("finishing the recording")(step)()

    def _write_totals(self) -> None:
        totals: dict[str, int] = {}
        for launcher in self._launchers:
            if launcher.calls:
                totals[launcher.target] = totals.get(launcher.target, 0) + launcher.calls
        if totals != self._totals:
            self._totals = totals
            self.journal.write("totals", calls=totals)
