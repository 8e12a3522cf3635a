name: Nightly

# Never on a pull request, which would run a stranger's code on your machine.
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  whole-corpora:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      image: debian:bookworm
      # tests/supervisor/workers/hosts makes namespaces.
      options: --privileged --init --shm-size 2g
    steps:
      - name: Install what the checkout needs
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Lint, build and test everything
        run: git config --global --add safe.directory "$PWD" && .ci/run --all

  newest-torch:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the newest torch
        run: python3 -m venv ../newest && ../newest/bin/pip install torch numpy
      - name: Test exec, memory and watch
        run: DPCHECK_PYTHON=$PWD/../newest/bin/python launch/test -R 'live|capture|memory|watch|architecture'

  sanitizers:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install clang and the libraries
        run: sudo apt-get update && sudo apt-get install -y clang libfmt-dev libyaml-cpp-dev nlohmann-json3-dev
      - name: Fuzz every reader under ASan and UBSan
        run: tests/fuzz/run ../fuzzing 120

  real-gpus:
    # A machine with two or more GPUs.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        id: build
        run: launch/dpcheck --version && mkdir -p dpcheck-out
      - name: Run the tests that need real cards
        run: launch/test --gpus
      - name: Examine the machine
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: >-
          launch/dpcheck doctor --devices real
          --json dpcheck-out/doctor.json --junit dpcheck-out/doctor.xml --html dpcheck-out/doctor.html
      - name: Check the scenarios
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: >-
          launch/dpcheck run scenarios --devices real
          --json dpcheck-out/run.json --junit dpcheck-out/run.xml --html dpcheck-out/run.html
      - name: Soak
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: >-
          launch/dpcheck run scenarios/healthy --devices real --soak 20m --out dpcheck-out/soak
          --json dpcheck-out/soak.json --junit dpcheck-out/soak.xml --html dpcheck-out/soak.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: dpcheck-out
