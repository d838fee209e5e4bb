"""check_registry.py SOURCE...: say which built-in targets each unpacked wheel defines, without importing it.

A SOURCE is a folder that holds a package, such as `vllm/`. Exits with 1 if a target is in no source of its package.
"""

import ast
import sys
from pathlib import Path

from tracelens_graph.record.injected.tracelens_recorder import registry


def defines(source, location):
    module, _, attribute = location.partition(":")
    stem = source.joinpath(*module.split("."))
    path = next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
    scopes = [ast.parse(path.read_bytes())] if path else []
    for name in attribute.split("."):
        nodes = (node for scope in scopes for node in ast.walk(scope))
        scopes = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name]
    return bool(scopes)


def main(sources):
    lost = False
    for target in registry.read(registry.BUILT_IN).values():
        own = [source for source in sources if (source / target.locations[0].split(".")[0]).is_dir()]
        lacking = [source.name for source in own if not any(defines(source, place) for place in target.locations)]
        if lacking:
            print(f"{target.id}: not in {', '.join(lacking)}")
            lost |= len(lacking) == len(own)
    return int(lost)


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
