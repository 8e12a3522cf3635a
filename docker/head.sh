#!/usr/bin/env bash
# head.sh run|exec|doctor ARGUMENT...: runs dpcheck here and on $WORKERS workers, one rank each, and ends with its status.
# Reports and bundles go to $REPORTS.
set -Eeuo pipefail
# shellcheck source=docker/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
trap 'rm -rf "$private"' EXIT
trap 'exit 130' INT TERM

workers=${WORKERS:-1}
reports=${REPORTS:-dpcheck-out}
[[ $workers =~ ^(0|[1-9][0-9]*)$ ]] || fail "WORKERS must be a number, not '$workers'"
[[ ${1:-} =~ ^(run|exec|doctor)$ ]] || fail "the command must begin with run, exec or doctor, not '${1:-}'"

exec 9>"$meeting/head.lock"
flock 9
make_key
publish "$meeting/head.pub" "$(<"$private/key.pub")"

{ mkdir -p "$reports" && [[ -w $reports ]]; } ||
  fail "user $EUID cannot write to $reports: build the image with your own USER_ID and GROUP_ID"
# An earlier run's report must not pass for this one's.
rm -f "$reports"/report.{json,xml,html}
outputs=(--json "$reports/report.json" --junit "$reports/report.xml" --html "$reports/report.html")
if [[ $1 != doctor ]]; then outputs+=(--out "$reports"); fi

echo "localhost slots=1" >"$private/hosts"
for ((rank = 1; rank <= workers; rank++)); do
  wait_for "$meeting/worker-$rank/host" "worker $rank of $workers"
  read -r address key <"$meeting/worker-$rank/host"
  echo "$address slots=1" >>"$private/hosts"
  echo "[$address]:$ssh_port $key" >>"$private/known_hosts"
done

cat >"$private/ssh_config" <<CONFIG
Port $ssh_port
IdentityFile $private/key
UserKnownHostsFile $private/known_hosts
StrictHostKeyChecking yes
BatchMode yes
ConnectTimeout 20
ServerAliveInterval 5
ServerAliveCountMax 5
CONFIG

options=(--hostfile "$private/hosts" --mca plm_rsh_agent "ssh -F $private/ssh_config")
# A rank's workers need more than one core. Only the head has a key, so it starts every rank itself.
options+=(--bind-to none --mca plm_rsh_no_tree_spawn 1)
# ssh stays, and so notices a link that is cut before the ranks have met. It gives dpcheck time to report first.
options+=(--leave-session-attached)
# Only under rootless Docker, where root is the host's user.
if ((EUID == 0)); then options+=(--allow-run-as-root); fi

words=("${@:2}")
# Compose puts --devices last, where it would be the script's.
if (($# > 2)) && [[ ${words[-2]} == --devices ]]; then words=("${words[@]: -2}" "${words[@]:0:${#words[@]}-2}"); fi

mpirun "${options[@]}" dpcheck "$1" "${outputs[@]}" "${words[@]}" 9>&- &
launcher=$!
interrupted=false
trap 'interrupted=true; kill "$launcher" 2>/dev/null || true' INT TERM
# After a cut link, mpirun waits for its daemon long after the check has ended.
grace=50
while kill -0 "$launcher" 2>/dev/null; do
  if $interrupted || [[ -s $reports/report.json ]]; then grace=$((grace - 1)); fi
  if ((grace == 0)); then kill -KILL "$launcher" 2>/dev/null || true; fi
  sleep 0.2 || true
done
status=0
wait "$launcher" || status=$?
if $interrupted; then exit 130; fi

# mpirun has statuses of its own, and one of them is 1, which would read as a finding.
if [[ -s $reports/report.json ]]; then
  verdict=$(python3 -c 'import json, sys; print(json.load(sys.stdin.buffer)["exit_status"])' <"$reports/report.json")
  if ((verdict != status)); then echo "dpcheck: mpirun ended with $status, and the check with $verdict" >&2; fi
  exit "$verdict"
fi
((status == 2 || status == 3)) || fail "mpirun ended with $status, and there is no report"
exit "$status"
