"""`python _start.py MODULE [ARGS...]` runs one of this package's modules, whether or not dpcheck is installed."""

import importlib
import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def import_package() -> None:
    """Imports dpcheck without putting its parent on the path, where its neighbours would shadow the user's modules."""
    spec = importlib.util.spec_from_file_location("dpcheck", os.path.join(_FOLDER, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["dpcheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["dpcheck"])


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(_FOLDER)]
    import_package()
    importlib.import_module(sys.argv[1]).main(sys.argv[2:])
