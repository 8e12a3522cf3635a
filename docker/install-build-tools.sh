#!/usr/bin/env bash
# What only the build needs.
set -euo pipefail

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
  cmake g++ libcli11-dev libfmt-dev libyaml-cpp-dev ninja-build nlohmann-json3-dev python3-dev
