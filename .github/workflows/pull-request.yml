name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  virtual-gpus:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    container:
      image: debian:bookworm
      # tests/supervisor/workers/hosts makes namespaces.
      options: --privileged --init --shm-size 2g
    env:
      DPCHECK_CACHE: /var/cache/dpcheck
      CCACHE_DIR: /var/cache/ccache
    steps:
      - name: Install what the checkout and the cache need
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # clang-tidy reads what changed since the base commit, however far back that is.
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - name: Lint, build and test
        env:
          DPCHECK_CI_BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: git config --global --add safe.directory "$PWD" && .ci/run
      - name: Check the scenarios
        run: >-
          mkdir -p dpcheck-out &&
          launch/dpcheck run scenarios --devices virtual
          --json dpcheck-out/report.json --junit dpcheck-out/report.xml --html dpcheck-out/report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: dpcheck-out
          if-no-files-found: ignore
