"""Files as people save them give the clean file's result, and broken ones are status 2 with their name."""

import json
import subprocess
from pathlib import Path

import pytest

YAML = "model:\n  kind: tagger\n  cell: gru\n  vocabulary: 3000\n  dropout: 0.001\ndata:\n  rows: 4\n  batches: 1\n"
CLEAN = YAML + "  lengths: [9, 4, 7, 2]\ngpu_memory: 11GB\nstrategies: dp\n"
MODEL = "# café\nimport torch\ndef model():\n    return torch.nn.Linear(3, 2)\n"
PYTHON = MODEL + "strategies = ['dp']\ndef batches():\n    return [torch.randn(4, 3)]\n"
TYPED = {"gru": "GRU", "3000": "3_000", "0.001": "1e-3", "11GB": "11 GB", "kind": "Kind", "dp": "DP"}


def retyped(text):
    for clean, typed in TYPED.items():
        text = text.replace(clean, typed)
    return text


SAVED = {
    "clean.yaml": CLEAN.encode(),
    "notepad.yaml": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.yaml": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "typed.yaml": retyped(CLEAN).encode(),
    "mes données/été 1.yaml": CLEAN.replace("[9, 4, 7, 2]", "{file: durées 1.csv}").encode(),
    "mes données/durées 1.csv": "Durées\r\n\r\nid;Length\r\n0;9\r\n1;4\r\n;\r\n2;7\r\n3;2\r\n".encode("utf-16"),
    "plain.py": PYTHON.encode(),
    "redirected.py": PYTHON.encode("utf-16"),
    "mes données/modèle v1.2.py": PYTHON.replace("\n", "\r\n").encode("utf-8-sig"),
}
BROKEN = {
    "nothing.yaml": (b"", "the file is empty"),
    "comma.yaml": (b",", "line 1: "),
    "rows.yaml": (b"model: tagger\ndata: {rows: 2e9}", "with this `data.rows` the scenario needs"),
    "hidden.yaml": (b"model: {kind: tagger, hidden: 1e9}", "with this `model.hidden` the scenario needs"),
    "wide.yaml": (b"model: {kind: tagger, vocabulary: 2, hidden: 2000, embedding: 1e8}", "this `model.embedding`"),
    "empty.py": (b"", "`model`"),
    "syntax.py": (b"def model(:\n", "SyntaxError"),
    "no_batches.py": (MODEL.encode(), "`batches`"),
    "junk.so": (b"not a library" * 20, "not a plugin that can be loaded"),
    "void.so": (b"", "not a plugin that can be loaded"),
}


@pytest.fixture(scope="module")
def report(tmp_path_factory, run_dpcheck, engine):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "mes données").mkdir()
    library = Path(engine, "libdpcheck_virtual_gpu.so").read_bytes()
    files = SAVED | {name: content for name, (content, _) in BROKEN.items()} | {"cut.so": library[:20000]}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    names = [name for name in files if not name.endswith(".csv")]
    return run_dpcheck("run", *names, "--devices", "virtual", "--gpus", 2, "-j", 1, cwd=folder)


def numbers_of(runs):
    """A peak depends on how the replicas' threads happen to overlap."""
    return [{key: value for key, value in run.items() if key != "peak_bytes"} for run in runs]


@pytest.mark.parametrize(
    ("name", "clean"),
    [
        ("notepad", "clean"),
        ("powershell", "clean"),
        ("typed", "clean"),
        ("été 1", "clean"),
        ("modèle v1.2", "plain"),
        ("redirected", "plain"),
    ],
)
def test_a_file_saved_otherwise_gives_the_same_numbers(report, name, clean):
    assert report[name]["verdict"] == "consistent", report
    assert numbers_of(report[name]["runs"]) == numbers_of(report[clean]["runs"])


@pytest.mark.parametrize(
    ("name", "words"), [*((name, why) for name, (_, why) in BROKEN.items()), ("cut.so", "cut short")]
)
def test_a_broken_file_is_status_2_with_its_name(report, name, words):
    assert report.status == 2, report
    assert words in report[Path(name).stem]["text"], report
    assert f"{name}: " in report.stdout


def test_replay_shows_a_bundles_command_before_it_runs(command, tmp_path):
    script = {"words": ["echo", "it ran", "\x1b[2J"], "folder": str(tmp_path), "folder_from_bundle": "."}
    manifest = json.loads((Path(__file__).parents[1] / "report/format_1/bundle.json").read_text())
    manifest["script"] = script | {"gpus": 2, "processes": 0, "steps": 0, "entry": ""}
    (tmp_path / "bundle.json").write_text(json.dumps(manifest))
    done = subprocess.run([command, "replay", "."], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.stderr.splitlines()[0] == f"replaying in {tmp_path}: echo 'it ran' '\\x1b[2J'"
