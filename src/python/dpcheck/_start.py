"""`python _start.py MODULE [ARGS...]` runs one of this package's modules, whether or not dpcheck is installed."""

import importlib
import importlib.util
import os
import sys


def main() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    # Neither this folder nor its parent may be on the path: their names would shadow the user's.
    if sys.path and os.path.realpath(sys.path[0]) == folder:
        del sys.path[0]
    spec = importlib.util.spec_from_file_location("dpcheck", os.path.join(folder, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["dpcheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["dpcheck"])
    importlib.import_module(sys.argv[1]).main(sys.argv[2:])


if __name__ == "__main__":
    main()
