# shellcheck shell=bash disable=SC2154  # setup.sh sets the variables
# Tools and libraries. They are probed for, not looked up by package name, so any way of installing them counts.

has_header() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    if [[ -f $prefix/include/$1 ]]; then return; fi
  done
  if has "${CXX:-c++}"; then
    printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | "${CXX:-c++}" -E -x c++ - &>/dev/null
  else
    [[ -f /usr/include/$1 ]]
  fi
}

has_mpi() { has mpirun && has mpicxx && mpicxx -E -x c++ - <<<'#include <mpi.h>' &>/dev/null; }

missing_packages() {
  [[ -n ${CXX:-} ]] || has c++ || echo g++
  has cmake || echo cmake
  has ninja || has make || echo ninja-build
  has_header CLI/CLI.hpp || echo libcli11-dev
  has_header fmt/format.h || echo libfmt-dev
  has_header nlohmann/json.hpp || echo nlohmann-json3-dev
  has_header yaml-cpp/yaml.h || echo libyaml-cpp-dev
  [[ $goal == command ]] || has_header gtest/gtest.h || echo libgtest-dev
  if [[ -n $python ]]; then "$python" "$lib/probe.py" packages; else echo python3 python3-dev python3-venv; fi
}

apt_install() {
  local as_root=()
  has apt-get || return 1
  if [[ $(id -u) != 0 ]]; then
    has sudo || return 1
    # sudo may ask for a password only where someone can answer.
    if [[ -t 2 ]]; then as_root=(sudo); elif sudo -n true 2>/dev/null; then as_root=(sudo -n); else return 1; fi
  fi
  say "installing Debian packages: $*"
  # One dead source fails the update, and may not be the one that we need.
  "${as_root[@]}" apt-get -qq update || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@"
}

# install_packages [PACKAGE...]: whatever is missing, and these. MPI and ccache are optional: MPI is tried once for
# each cache, and ccache only comes along with something else.
install_packages() {
  local needed mpi=() extras=()
  read -rd '' -a needed <<<"$(missing_packages) $*" || true
  if [[ ! -e $cache/mpi-tried ]] && ! has_mpi; then mpi=(libopenmpi-dev openmpi-bin); fi
  if ((${#needed[@]} + ${#mpi[@]} == 0)); then return; fi
  has ccache || extras=(ccache)

  if ! apt_install "${needed[@]}" "${mpi[@]}" "${extras[@]}"; then
    if ((${#needed[@]} > 0)) && { ((${#mpi[@]} + ${#extras[@]} == 0)) || ! apt_install "${needed[@]}"; }; then
      needed+=("${mpi[@]}")
      fail "some packages are missing, and could not be installed. Run this, then try again:
  sudo apt-get update && sudo apt-get install -y ${needed[*]}"
    fi
    if ((${#mpi[@]} > 0)); then say "going on without MPI. For mpirun: sudo apt-get install -y ${mpi[*]}"; fi
  fi
  touch "$cache/mpi-tried"
}
