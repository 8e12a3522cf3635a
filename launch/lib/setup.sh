# shellcheck shell=bash
# Sourced by the launchers. The set-up itself is Python, which a pip installation shares.

lib=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

# 3 is dpcheck's "could not check". A tool's own status might read as a finding.
fail() {
  printf 'dpcheck: %s\n' "$*" >&2
  exit 3
}

# run_python FILE ARGUMENT...: one of this folder's programs.
run_python() {
  local python=${DPCHECK_PYTHON:-python3}
  if ! command -v "$python" >/dev/null; then
    [[ $python == python3 ]] || fail "DPCHECK_PYTHON is $python, which is not a Python that has torch"
    printf 'dpcheck: installing python3\n' >&2
    { apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y python3; } &>/dev/null ||
      fail "Python is missing. Run this, then try again: sudo apt-get update && sudo apt-get install -y python3"
  fi
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "$python is older than Python 3.10: name a newer one, with torch, in DPCHECK_PYTHON"
  "$python" -B "$lib/start.py" "$@" </dev/null
}

# set_up GOAL ARGUMENT...: see clone.py, which prints these variables.
# shellcheck disable=SC2034
python='' build='' jobs='' tools=''
set_up() {
  local variables
  variables=$(run_python clone "$@") || exit
  eval "$variables"
}
