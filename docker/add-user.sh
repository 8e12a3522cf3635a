#!/usr/bin/env bash
# add-user.sh USER_ID GROUP_ID: the ids come from the host, so Debian may use them already.
set -euo pipefail

groupadd --non-unique --gid "$2" dpcheck
# "*" matches no password. The default, "!", would lock the account against keys too.
useradd --non-unique --uid "$1" --gid dpcheck --password '*' --create-home --no-log-init --shell /bin/bash dpcheck
