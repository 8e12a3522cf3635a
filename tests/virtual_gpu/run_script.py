"""run_script.py COUNT SCRIPT [ARGS...] runs a script on COUNT virtual GPUs."""

import runpy
import sys

from dpcheck import virtual_gpu

if __name__ == "__main__":
    virtual_gpu.install(int(sys.argv[1]))
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
