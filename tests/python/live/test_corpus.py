"""Each script of corpus/ gets the verdict, first code and line of its row in expected.tsv.

The labels are model-labelled. `fixed/` holds the faulty scripts' repaired twins.
"""

import csv
import importlib.util
import re
import shlex
from pathlib import Path

import pytest
from corpus import sampled

CORPUS = Path(__file__).parent / "corpus"
ROWS = {
    f"{table.parent.name}/{row['file']}": row
    for table in sorted(CORPUS.glob("*/expected.tsv"))
    for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
}
HEALTHY = [name for name, row in ROWS.items() if row["codes"].startswith("-")]
FAULTY = [name for name in ROWS if name not in HEALTHY]
SAMPLE = [
    "loop/pos_tagger.py",
    "loop/view_pretrain.py",
    "loop/speaker_id.py",
    "field/compact_student.py",
    "job/lane_offsets.py",
    "job/store_sales.py",
]


def check(execute, name, **how):
    text = (CORPUS / name).read_text(encoding="utf-8")
    for library in re.findall(r"^(?:from|import) (\w+)", text, re.MULTILINE):
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"needs {library}: see tests/python/live/corpus/requirements.txt")
    return execute(*shlex.split(ROWS[name]["options"]), Path(name).name, files={Path(name).name: text}, **how)


@pytest.mark.parametrize("name", sampled(HEALTHY, ["loop/chunker.py"]))
def test_healthy_script_passes(execute, name):
    done = check(execute, name)
    checks = {one["name"]: one["status"] for one in done.results[0]["checks"]}
    allowed = [
        (0, "failed" if "--fail-on" in ROWS[name]["options"] else "held"),
        *[(3, "skipped")] * ("?" in ROWS[name]["codes"]),
    ]
    assert (done.status, checks["updates"]) in allowed, done


@pytest.mark.parametrize("name", sampled(FAULTY, SAMPLE))
def test_fault_is_named_and_located(execute, name):
    done, row = check(execute, name), ROWS[name]
    assert done.status == 1, done
    first = done.findings[0]
    assert first["code"] in row["codes"].split(","), done
    assert (Path(first["file"]).name, str(first["line"]) in row["lines"].split(",")) == (Path(name).name, True), done


@pytest.mark.corpus
@pytest.mark.parametrize("name", [name for name in HEALTHY if name.startswith("loop/") and "fixed/" not in name])
def test_healthy_script_passes_on_a_real_gpu(execute, real_gpu, name):
    done = check(execute, name, devices="shared")
    assert done.status == 0, done
