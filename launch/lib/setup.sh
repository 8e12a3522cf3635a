# shellcheck shell=bash
# Sourced by the launchers, which call set_up.

lib=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=${lib%/launch/lib}
cache=${DPCHECK_CACHE:-${XDG_CACHE_HOME:-${HOME:-$root}/.cache}/dpcheck}
[[ $cache == /* ]] || cache=$PWD/$cache

# shellcheck source=launch/lib/system.sh
source "$lib/system.sh"
# shellcheck source=launch/lib/python.sh
source "$lib/python.sh"
# shellcheck source=launch/lib/build.sh
source "$lib/build.sh"

say() { printf 'dpcheck: %s\n' "$*" >&2; }

# 3 is dpcheck's "could not check". A tool's own status might read as a finding.
fail() {
  say "$@"
  exit 3
}

has() { command -v "$1" >/dev/null; }

digest() {
  local sum
  sum=$(sha256sum)
  echo "${sum:0:12}"
}

# locked NAME COMMAND...: ranks that start together take turns. Standard input and output stay dpcheck's.
locked() {
  { mkdir -p "$cache/locks" && touch "$cache/locks/$1"; } || fail "cannot write to $cache: set DPCHECK_CACHE"
  (
    flock --nonblock 9 || { say "waiting for another process to finish the set-up" && flock 9; }
    "${@:2}" 9>&-
  ) 9>"$cache/locks/$1" </dev/null >&2
}

# set_up command|tests|configuration: leaves the interpreter in $python and the build tree in $build.
set_up() {
  goal=$1
  choose_python
  choose_build
  if [[ $goal == command ]] && is_fresh; then return; fi
  if [[ $goal == command ]]; then
    locked "${build##*/}" build_unless_fresh
    return
  fi
  locked "${build##*/}" build_now
  # What the tests add to the search paths must reach ctest too.
  use_recent_cmake
  use_modules pytest cloudpickle numpy
}
