#!/usr/bin/env bash
# install-runtime.sh TORCH: what dpcheck needs to run, with that pip requirement in /opt/venv.
set -euo pipefail

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
  ca-certificates libfmt9 libyaml-cpp0.7 openmpi-bin openssh-client openssh-server python3 python3-venv
# The package makes host keys, which every copy of the image would share.
rm -rf /etc/ssh/ssh_host_* /var/lib/apt/lists/*

python3 -m venv /opt/venv
/opt/venv/bin/pip install --no-cache-dir "$1" cloudpickle numpy
