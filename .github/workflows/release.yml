name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Build an engine for every supported torch
        run: launch/wheel --out dist
      - name: Find the example's fault with the wheel alone
        run: |
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install --no-cache-dir torch dist/*.whl
          PATH="$RUNNER_TEMP/user/bin" dpcheck exec --json report.json docs/examples/train.py || test $? = 1
          grep -q '"confirmed": *true' report.json
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl
