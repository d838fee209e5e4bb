"""What `--kernels` means. The recorder's injected code keeps a twin, since it cannot import this package."""

import re
from collections.abc import Iterable
from fnmatch import translate


class Globs:
    """Shell patterns, each matched against a whole name, with letter case."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        listed = patterns.split(",") if isinstance(patterns, str) else patterns
        self.patterns = tuple(pattern.strip() for pattern in listed if pattern.strip())
        self._expressions = [re.compile(translate(pattern)) for pattern in self.patterns]

    def match(self, *names: str) -> bool:
        """Return whether any name fits any pattern; true when there is no pattern."""
        if not self.patterns:
            return True
        return any(expression.match(name) for expression in self._expressions for name in names)
