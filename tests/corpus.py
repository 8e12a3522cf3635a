"""Which rows of a corpus run by default. `launch/test --all` runs the others too."""

import csv
from pathlib import Path

import pytest


def labelled_rows(folder):
    """The rows of its expected.tsv, by a name such as `tagger-dp`."""
    table = csv.DictReader((folder / "expected.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return {f"{Path(row['file']).stem}-{row['strategy']}": row for row in table}


def one_for_each_code(faults):
    """By code, the name of a row with the fewest processes and GPUs."""
    chosen = {}
    for name, row in sorted(faults.items(), key=lambda item: (item[1]["strategy"] == "ddp", int(item[1]["gpus"]))):
        chosen.setdefault(row["codes"].split(",")[0], name)
    return chosen


def sampled(names, sample):
    """Parameters for a test, of which only those in the sample run by default."""
    return [pytest.param(name, marks=() if name in sample else pytest.mark.corpus) for name in names]


def selected_names(request):
    """The `name` of each test that will run with the requesting fixture, so that one call can serve just those."""
    users = [item for item in request.session.items if request.fixturename in item.fixturenames]
    parameters = [item.callspec.params for item in users if item.module is request.module and hasattr(item, "callspec")]
    return {one["name"] for one in parameters if "name" in one}
