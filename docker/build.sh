#!/usr/bin/env bash
# build.sh JOBS: builds for the torch of /opt/venv, and installs into /opt/dpcheck.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cmake -B build -G Ninja -DPython_EXECUTABLE=/opt/venv/bin/python -DDPCHECK_BUILD_TESTS=OFF
cmake --build build --parallel "$1"
cmake --install build --prefix /opt/dpcheck
