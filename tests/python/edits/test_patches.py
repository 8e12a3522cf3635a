"""Patches as the command offers them: proved, applied by git, and never written into the user's files."""

import json
import subprocess
from pathlib import Path

import pytest
from corpus import labelled_rows
from execution import executor

CASES = Path(__file__).parents[1] / "capture/cases"
SCENARIO = """\
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

strategies = ["dp"]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 4, batch_first=True)

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True)  # <b>kept</b>
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]


def model():
    return Tagger()


def batches():
    return [(torch.randn(4, {width}, 3), torch.tensor([5, 4, 2, 1]))]


def step(model, batch, device):
    return model(batch[0].to(device), batch[1]).square().mean()
"""
TRAIN = """\
import torch
import net

model = torch.nn.DataParallel(net.model().cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in net.batches() * 3:
    optimizer.zero_grad()
    net.step(model, batch, "cuda").backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def stacked(run_dpcheck, write_files):
    folder = write_files({"tagger.py": SCENARIO.format(width=5)})
    reports = ["--patch", "fix.diff", "--sarif", "found.sarif", "--html", "page.html"]
    return folder, run_dpcheck("run", "tagger.py", "--devices", "virtual", "--gpus", 2, *reports, cwd=folder)


def applied(folder, name, scratch):
    (scratch / name).write_bytes((folder / name).read_bytes())
    subprocess.run(["git", "apply", folder / "fix.diff"], cwd=scratch, check=True)
    return (scratch / name).read_text()


def test_stacked_faults_give_one_diff_that_passes(stacked, run_dpcheck, tmp_path):
    folder, report = stacked
    assert (report.status, report.codes("tagger")) == (1, ["lengths-on-gpu", "shard-padded-length"]), report
    assert {finding["patch"] for finding in report["tagger"]["findings"]} == {(folder / "fix.diff").read_text()}
    assert (folder / "tagger.py").read_text() == SCENARIO.format(width=5)
    assert "lengths.cpu(), batch_first=True)  # <b>kept</b>" in applied(folder, "tagger.py", tmp_path)
    assert run_dpcheck("run", "tagger.py", "--devices", "virtual", "--gpus", 2, cwd=tmp_path).status == 0


def test_the_terminal_and_the_page_show_it_once(stacked):
    folder, report = stacked
    page = (folder / "page.html").read_text()
    assert report["tagger"]["text"].count("patch, proved") == page.count("Patch, proved") == 1
    assert "<ins>+        packed" in page
    assert "<b>kept</b>" not in page


def test_sarifs_fix_makes_the_same_change(stacked, tmp_path):
    folder, _ = stacked
    (run,) = json.loads((folder / "found.sarif").read_text())["runs"]
    assert [one["ruleId"] for one in run["results"]] == [one["id"] for one in run["tool"]["driver"]["rules"]]
    assert run["results"][0]["locations"][0]["physicalLocation"]["region"] == {"startLine": 14}
    (change,) = run["results"][0]["fixes"][0]["artifactChanges"]
    lines = (folder / change["artifactLocation"]["uri"]).read_text().splitlines(keepends=True)
    for edit in reversed(change["replacements"]):
        region = edit["deletedRegion"]
        lines[region["startLine"] - 1 : region["endLine"] - 1] = [edit["insertedContent"]["text"]]
    assert "".join(lines) == applied(folder, "tagger.py", tmp_path)


def test_an_edit_that_changes_one_gpus_result_is_not_offered(run_dpcheck, write_files):
    """With rows wider than the longest, `total_length` makes the GPUs agree, but on another mean."""
    folder = write_files({"tagger.py": SCENARIO.format(width=7)})
    report = run_dpcheck("run", "tagger.py", "--devices", "virtual", "--gpus", 2, "--patch", "fix.diff", cwd=folder)
    assert (report.status, (folder / "fix.diff").exists()) == (1, False), report
    assert "changes what one GPU computes" in report["tagger"]["text"]
    assert [finding["patch"] for finding in report["tagger"]["findings"]] == [None, None]


def test_a_patch_replaces_only_an_earlier_one(stacked, run_dpcheck):
    folder, _ = stacked
    report = run_dpcheck("run", "tagger.py", "--patch", "tagger.py", cwd=folder)
    assert (report.status, (folder / "tagger.py").read_text()) == (2, SCENARIO.format(width=5))


@pytest.mark.corpus
def test_an_imported_module_is_patched_on_a_copy(command, tmp_path_factory):
    files = {"net.py": SCENARIO.format(width=5), "train.py": TRAIN}
    done = executor(command, tmp_path_factory)("--patch", "fix.diff", "train.py", files=files)
    assert (done.folder / "fix.diff").read_text().startswith("--- a/net.py\n"), done
    assert (done.folder / "net.py").read_text() == files["net.py"]


@pytest.mark.corpus
def test_without_the_fence_no_edit_is_tried(command, tmp_path_factory):
    files = {"net.py": SCENARIO.format(width=5), "train.py": TRAIN}
    done = executor(command, tmp_path_factory)("--patch", "fix.diff", "--allow-write", "/", "train.py", files=files)
    assert "no patch: with --allow-write /" in done.text
    assert ((done.folder / "net.py").read_text(), (done.folder / "fix.diff").exists()) == (files["net.py"], False)


def patch_script(command, tmp_path_factory, name):
    options = ["--nproc" if name.startswith("split") else "--gpus", 2]
    execute = executor(command, tmp_path_factory, Path(__file__).with_name("harm"))
    return execute(*options, "--patch", "fix.diff", name), lambda text, *more: execute(
        *more, *options, name, files={name: text}
    )


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("wide_validation.py", "changes one GPU's results: the original prints"),
        pytest.param("shared_squeeze.py", "changes one GPU's results: the original prints", marks=pytest.mark.corpus),
        pytest.param(
            "saved_history.py", "changes one GPU's results: the original saves gains.pt", marks=pytest.mark.corpus
        ),
        pytest.param("split_for_probing.py", "changes a data set of rank 1", marks=pytest.mark.corpus),
    ],
)
def test_an_edit_that_passes_and_does_harm_is_not_offered(command, tmp_path_factory, name, harm):
    done, _ = patch_script(command, tmp_path_factory, name)
    assert (done.status, (done.folder / "fix.diff").exists()) == (1, False), done
    assert f"an edit passes the check, but {harm}" in done.text, done


@pytest.mark.corpus
def test_an_edit_that_brings_another_fault_is_not_offered(command, tmp_path_factory):
    done, _ = patch_script(command, tmp_path_factory, "split_in_loop.py")
    assert (done.status, (done.folder / "fix.diff").exists()) == (1, False), done
    assert "an edit removes `same-randomness`, but `data-mismatch` is then left" in done.text, done


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "result"), [("split_leak.py", "0 of 4000 held-out rows"), ("two_squeezes.py", "validation error 0.")]
)
def test_the_harmless_edit_is_offered(command, tmp_path_factory, tmp_path, name, result):
    done, check = patch_script(command, tmp_path_factory, name)
    assert (done.folder / "fix.diff").exists(), done
    text = applied(done.folder, name, tmp_path)
    check(text).assert_passed()
    whole = check(text, "--no-check")  # a check skips ahead, and then shows no output
    assert any(line.startswith(result) for line in whole.stdout.splitlines()), whole


WITHOUT_PATCH = [
    "annealed_attention_gru.py",
    "basket_recommender.py",
    "churn_mlp.py",
    "genre_finetune_gru.py",
    "han_sentence_order.py",
    "keyword_crnn.py",
    "language_id_gru.py",
    "mention_typer.py",
    "protein_family_lstm.py",
    "stance_gru.py",
]


@pytest.mark.corpus
def test_most_labelled_faults_get_a_patch_and_each_passes(run_dpcheck, write_files):
    faults, patched = [row for row in labelled_rows(CASES).values() if row["codes"] != "-"], set()
    for row in faults:
        folder = write_files({row["file"]: (CASES / row["file"]).read_text()})
        call = ["run", row["file"], "--devices", "virtual", "--strategy", row["strategy"], "--gpus", row["gpus"]]
        run_dpcheck(*call, "--patch", "fix.diff", cwd=folder)
        if (folder / "fix.diff").exists():
            subprocess.run(["git", "apply", "fix.diff"], cwd=folder, check=True)
            assert run_dpcheck(*call, cwd=folder).status == 0, row["file"]
            patched.add(row["file"])
    assert sorted({row["file"] for row in faults} - patched) == WITHOUT_PATCH
