# Copy to .github/workflows/dpcheck.yml, and set the repository variable DPCHECK_SOURCE to git+URL@COMMIT.
name: dpcheck

on: [pull_request]

permissions:
  contents: read

jobs:
  dpcheck:
    runs-on: ubuntu-latest
    env:
      DPCHECK_SOURCE: ${{ vars.DPCHECK_SOURCE }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The engine takes minutes to build, and changes only with torch or dpcheck.
      - uses: actions/cache/restore@v4
        id: cache
        with:
          path: ~/.cache/dpcheck
          key: dpcheck-${{ hashFiles('requirements.txt') }}-${{ vars.DPCHECK_SOURCE }}
      - run: |
          sudo apt-get update
          sudo apt-get install -y libcli11-dev libfmt-dev libyaml-cpp-dev nlohmann-json3-dev
          pip install -r requirements.txt "$DPCHECK_SOURCE"
      - run: |
          mkdir -p dpcheck-out
          dpcheck run scenarios --junit dpcheck-out/report.xml --html dpcheck-out/report.html
      # actions/cache alone would save only after a check that passes.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.cache.outputs.cache-hit != 'true' }}
        with:
          path: ~/.cache/dpcheck
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: dpcheck
          path: dpcheck-out
