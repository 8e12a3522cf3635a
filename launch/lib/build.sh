# shellcheck shell=bash disable=SC2154  # setup.sh sets the variables
# One build tree in the cache for each checkout and interpreter.

choose_build() {
  build=$cache/builds/$(printf '%s\n' "$root" "$python" "$torch_folder" "$HOSTTYPE" | digest)
  toolchain="$python_abi torch-$torch_version $(digest <"$torch_folder/version.py") ${CXX:-}"
}

# Changes whenever a build might. Python files are linked into the build tree, so they do not count. dpkg's status
# stands for the system's libraries, such as an MPI that was installed later.
fingerprint() {
  {
    echo "$toolchain"
    find "$root/CMakeLists.txt" "$root/src" -type f ! -name '*.py' ! -name '*.pyc' -printf '%p %s %T@\n'
    stat -c %Y /var/lib/dpkg/status 2>/dev/null || true
  } | digest
}

# holds FILE TEXT
holds() { [[ -f $1 && $(<"$1") == "$2" ]]; }

is_fresh() { [[ -x $build/bin/dpcheck ]] && holds "$build/built-from" "$(fingerprint)"; }

# One job for each core, as far as memory goes: a file that includes LibTorch takes up to 3 GiB.
job_count() {
  local cores room
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  room=$(awk '/^MemAvailable/ { print int($2 / 3145728) }' /proc/meminfo)
  echo $((room < 1 ? 1 : room < cores ? room : cores))
}

# A launcher binds each rank to a core, and the other ranks only wait for this one.
unbind_from_core() {
  if [[ -z ${OMPI_COMM_WORLD_SIZE:-}${PMI_SIZE:-}${SLURM_PROCID:-} ]]; then return; fi
  taskset -pc "0-$(($(nproc --all) - 1))" "$BASHPID" &>/dev/null || true
}

use_recent_cmake() {
  local version
  read -r _ _ version < <(cmake --version)
  if is_at_least "$version" 3.25; then return; fi
  locked install install_into "$cache/cmake" 'cmake>=3.25'
  PATH=$cache/cmake/cmake/data/bin:$PATH
}

configure() {
  local options=("-DPython_EXECUTABLE=$python" -DDPCHECK_BUILD_TESTS=ON)
  if [[ $goal == command ]]; then options[1]=-DDPCHECK_BUILD_TESTS=OFF; fi
  # Another torch's headers may be older than our objects, so their dates prove nothing.
  holds "$build/built-with" "$toolchain" || rm -rf "$build"
  if [[ ! -f $build/CMakeCache.txt ]] && has ninja; then options+=(-G Ninja); fi
  mkdir -p "$build"
  echo "$toolchain" >"$build/built-with"
  if ! cmake -S "$root" -B "$build" "${options[@]}" &>"$build/configure.log"; then
    cat "$build/configure.log"
    fail "the build could not be configured"
  fi
}

build_now() {
  local sources
  unbind_from_core
  locked install install_packages
  use_recent_cmake
  # Taken first, so that an edit during the build makes it stale.
  sources=$(fingerprint)
  configure
  if [[ $goal == configuration ]]; then return; fi
  say "building for torch $torch_version in $build (a first build takes some minutes)"
  rm -f "$build/built-from"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}" || fail "the build failed"
  echo "$sources" >"$build/built-from"
}

# Another rank may have built it while this one waited.
build_unless_fresh() { is_fresh || build_now; }
