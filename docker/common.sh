# shellcheck shell=bash disable=SC2034  # head.sh and worker.sh use the variables
# The head and the workers meet in a shared folder that starts empty, and never holds a private key:
#   head.lock        locked for as long as the head lives, however it ends
#   head.pub         the key that may log in to the workers
#   worker-N/host    worker N's address and host key

meeting=${MEETING_FOLDER:-/meeting}
patience=${START_TIMEOUT:-120}
ssh_port=2222
private=$(mktemp -d)

# 3 is dpcheck's "could not check". A tool's own status might read as a finding.
fail() {
  echo "dpcheck: $HOSTNAME: $*" >&2
  exit 3
}
trap 'fail "could not start: $BASH_COMMAND"' ERR

# wait_for FILE WHO
wait_for() {
  until [[ -s $1 ]]; do
    ((SECONDS < patience)) || fail "$2 did not start within $patience s"
    sleep 0.1
  done
}

# publish FILE TEXT: readers see all of it or none.
publish() {
  echo "$2" >"$1.partial"
  mv "$1.partial" "$1"
}

make_key() { ssh-keygen -q -t ed25519 -N '' -C '' -f "$private/key"; }
