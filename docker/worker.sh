#!/usr/bin/env bash
# Lets the head log in, and ends when the head does.
set -Eeuo pipefail
# shellcheck source=docker/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
trap 'jobs -p | xargs -r kill 2>/dev/null || true; rm -rf "$private"' EXIT
trap 'exit 0' INT TERM

make_key
wait_for "$meeting/head.pub" "the head"

# Compose does not tell a replica its number.
rank=1
until mkdir "$meeting/worker-$rank" 2>/dev/null; do
  [[ -d $meeting/worker-$rank ]] || fail "cannot write to $meeting"
  rank=$((rank + 1))
done
# Containers on one machine see the same GPUs, and each holds local rank 0, so all would take the first.
if [[ -n ${GPU_BY_RANK:-} ]]; then export CUDA_VISIBLE_DEVICES=$rank; fi

# A login would start without the container's variables.
# shellcheck disable=SC2016  # for the login's shell to expand
{
  export -p
  # After a cut link, nothing else would end the login's sshd and mpirun's daemon.
  printf '(flock --shared %q true; kill $PPID 0) </dev/null &>/dev/null &\n' "$meeting/head.lock"
  echo 'eval "$SSH_ORIGINAL_COMMAND"'
} >"$private/login"

cat >"$private/sshd_config" <<CONFIG
Port $ssh_port
HostKey $private/key
PidFile $private/sshd.pid
AuthorizedKeysFile $meeting/head.pub
AuthenticationMethods publickey
DisableForwarding yes
ForceCommand exec bash $private/login
ClientAliveInterval 5
ClientAliveCountMax 6
LogLevel ERROR
# The meeting folder lies outside the home folder.
StrictModes no
CONFIG
# Only under rootless Docker, where root is the host's user.
if ((EUID == 0)); then mkdir -p /run/sshd; fi
/usr/sbin/sshd -D -e -f "$private/sshd_config" &
wait_for "$private/sshd.pid" sshd

addresses=$(hostname -I)
publish "$meeting/worker-$rank/host" "${addresses%% *} $(<"$private/key.pub")"

# In the background, since a signal does not interrupt a command that bash waits for in the foreground.
flock --shared "$meeting/head.lock" true &
wait $!
