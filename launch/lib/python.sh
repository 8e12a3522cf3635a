# shellcheck shell=bash disable=SC2034,SC2154  # the files that setup.sh sources share their variables
# Which Python and torch to build for. Whatever is installed here goes to the cache, never to the user's environment.

pinned_torch=2.11.0
own_environment=$cache/torch-$pinned_torch

# Sets $python, $python_abi, $torch_folder and $torch_version; each is empty if there is no such thing.
inspect_python() {
  local facts
  mapfile -t facts < <("$1" "$lib/probe.py" describe 2>/dev/null)
  python=${facts[0]:-} python_abi=${facts[1]:-} torch_folder=${facts[2]:-} torch_version=${facts[3]:-}
}

# is_at_least VERSION OLDEST, by major and minor number.
is_at_least() {
  local major minor oldest_major oldest_minor
  IFS=. read -r major minor _ <<<"$1"
  IFS=. read -r oldest_major oldest_minor _ <<<"$2"
  ((major > oldest_major || (major == oldest_major && minor >= oldest_minor)))
}

# A venv dies with the Python that made it.
has_own_torch() { [[ -f $own_environment/complete && -x $own_environment/bin/python ]]; }

choose_python() {
  if [[ -n ${DPCHECK_PYTHON:-} ]]; then
    inspect_python "$DPCHECK_PYTHON"
    [[ -n $torch_version ]] || fail "DPCHECK_PYTHON is $DPCHECK_PYTHON, which is not a Python that has torch"
    return
  fi
  inspect_python python3
  if [[ -n $torch_version ]]; then
    if is_at_least "$torch_version" "$pinned_torch"; then return; fi
    say "your torch $torch_version is older than $pinned_torch, so dpcheck uses its own." \
      "To try yours, set DPCHECK_PYTHON=$python"
  fi
  has_own_torch || locked install install_own_torch
  local passed_over=$torch_folder
  inspect_python "$own_environment/bin/python"
  if [[ -n $passed_over && $torch_folder == "$passed_over" ]]; then
    say "ignoring PYTHONPATH, which holds that torch"
    unset PYTHONPATH
    inspect_python "$own_environment/bin/python"
  fi
  [[ -n $torch_version ]] || fail "$own_environment is damaged: delete it and try again"
}

# pip_install PYTHON ARGUMENT...: the user's pip settings must not send it elsewhere.
pip_install() {
  PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 "$1" -m pip install --disable-pip-version-check "${@:2}" ||
    fail "pip could not install ${*:2}"
}

make_environment() {
  local packages=()
  if [[ -n $python && -n $("$python" "$lib/probe.py" absent ensurepip) ]]; then packages=(python3-venv); fi
  install_packages "${packages[@]}"
  "${python:-python3}" -m venv --clear "$1" || fail "could not make a virtual environment in $1"
}

install_own_torch() {
  if has_own_torch; then return; fi
  # pip would take what lies on PYTHONPATH for installed.
  unset PYTHONPATH
  make_environment "$own_environment"
  say "installing torch $pinned_torch (about 5 GB) into $own_environment"
  pip_install "$own_environment/bin/python" "torch==$pinned_torch" numpy cloudpickle pytest
  touch "$own_environment/complete"
}

# install_into FOLDER REQUIREMENT...
install_into() {
  local installer=$python
  if [[ -d $1 ]]; then return; fi
  say "installing ${*:2} into $1"
  if [[ -n $("$python" "$lib/probe.py" absent pip) ]]; then
    installer=$cache/pip-$python_abi/bin/python
    make_environment "${installer%/bin/python}"
  fi
  rm -rf "$1.partial"
  pip_install "$installer" --quiet --target "$1.partial" "${@:2}"
  mv "$1.partial" "$1"
}

# use_modules NAME...: puts those that $python lacks on PYTHONPATH.
use_modules() {
  local absent folder
  read -rd '' -a absent <<<"$("$python" "$lib/probe.py" absent "$@")" || true
  if ((${#absent[@]} == 0)); then return; fi
  folder=$cache/modules/$python_abi$(printf -- '-%s' "${absent[@]}")
  locked install install_into "$folder" "${absent[@]}"
  export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$folder
}
