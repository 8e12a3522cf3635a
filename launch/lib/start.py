"""start.py MODULE ARGUMENT...: runs one of this folder's modules, with the clone's own dpcheck package."""

import importlib
import runpy
import sys
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[2] / "src/python/dpcheck/_start.py"))["import_package"]()
try:
    importlib.import_module(sys.argv[1]).main(*sys.argv[2:])
except importlib.import_module("dpcheck._package").SetupError as failure:
    print(f"dpcheck: {failure}", file=sys.stderr)
    sys.exit(3)
except KeyboardInterrupt:
    sys.exit(130)
