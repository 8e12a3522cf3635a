"""`dpcheck memory` on unchanged scripts, and the same prediction under `exec`."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import ROOT, Report, marked_line

TAGGER = Path(__file__).parent / "scripts/tagger.py"
MODELS = ROOT / "benchmarks/memory"
MIB = 2**20
SCORES = 16 * 15 * 8192 * 4  # of one batch
corpus = pytest.mark.corpus


@pytest.fixture
def memory(command, tmp_path):
    def run(*arguments, verb="memory", devices="virtual"):
        line = [command, verb, "--devices", devices, "--json", "report.json", *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        report = tmp_path / "report.json"
        written = json.loads(report.read_bytes()) if report.exists() else None
        return Report(done.returncode, done.stdout, done.stderr, written, tmp_path)

    return run


def test_the_worst_batch_is_named_and_no_file_is_left(memory):
    done = memory("--gpus", 1, "--html", "page.html", TAGGER, "long")
    assert (done.status, done.json["worst_batch"], done.json["source"]) == (0, 125, "predicted"), done
    assert "16 rows, the longest of length 3000" in done.json["moment"]
    (gpu,) = done.json["devices"]
    # The scores, their log_softmax and its gradient. Newer versions of torch only broadcast the gradient of the mean.
    probe = torch.ones(2, requires_grad=True)
    copies = 3 + torch.autograd.grad(probe.mean(), probe)[0].stride(0)
    assert gpu["peak_bytes"] == pytest.approx(copies * 16 * 3000 * 8192 * 4, rel=0.03)
    assert 4 * MIB < gpu["optimizer_state_bytes"] < 3 * gpu["weights_bytes"] < 7 * MIB
    parts = [size for name, size in gpu.items() if name not in ("peak_bytes", "reserved_bytes")]
    assert sum(parts) == gpu["peak_bytes"] <= gpu["reserved_bytes"]
    assert marked_line(TAGGER, "scores") in [one["line"] for one in done.json["lines"]]
    assert (done.folder / "page.html").read_text(encoding="utf-8").count("<polygon") == 2
    assert sorted(one.name for one in done.folder.iterdir()) == ["page.html", "report.json"]


@corpus
def test_advice_is_tried(memory):
    done = memory("--gpus", 1, "--gpu-memory", "2GiB", TAGGER, "long")
    (finding,) = done["tagger"]["findings"]
    assert (finding["code"], finding["batch"], finding["confirmed"]) == ("out-of-memory", 125, True), done
    assert done.json["largest_batch"] in (4, 5)
    advice = "\n".join(done.json["advice"])
    assert "accumulated over 4 batches" in advice and "cut to a length of" in advice and "2 GPUs do not fit" in advice


@corpus
def test_more_ranks_get_the_scripts_own_share_of_the_batch_and_synchronised_norms_need_no_values(memory):
    done = memory("--nproc", 2, "--gpu-memory", "1200MiB", TAGGER.with_name("shared_batch.py"))
    assert (done.status, any(one.startswith("it fits with 4 GPUs") for one in done.json["advice"])) == (1, True), done


@corpus
def test_the_worst_batch_is_known_where_several_are_taken_ahead(memory):
    done = memory("--gpus", 1, TAGGER, "long", "ahead")
    assert (done.status, done.json["worst_batch"]) == (0, 125) and done.json["devices"][0]["optimizer_state_bytes"], (
        done
    )


@corpus
def test_a_loop_that_never_asks_for_another_batch_is_stopped(memory):
    done = memory("--gpus", 1, TAGGER, "cycle")
    assert done.status == 0 and "what the script does after update" in done.stdout, done


@corpus
def test_what_a_shuffle_may_bring_is_given_apart(memory):
    done = memory("--gpus", 1, TAGGER, "shuffle")
    assert done.json["worst_shuffle_bytes"] >= done.json["peak_bytes"] > 4 * SCORES


def test_a_list_that_is_emptied_each_epoch_counts_at_its_longest(memory):
    done = memory("--gpus", 1, "--gpu-memory", "1GiB", TAGGER, "epoch")
    (finding,) = done["tagger"]["findings"]
    assert (finding["code"], finding["subject"], finding["line"]) == (
        "memory-growth",
        "kept",
        marked_line(TAGGER, "keeps"),
    ), done
    assert done.json["peak_bytes"] == pytest.approx(250 * SCORES, rel=0.1)
    assert "full at about update 12" in finding["message"]


@corpus
@pytest.mark.parametrize(("manner", "batches"), [("job", 500), ("queue", 20), ("window", 25)])
def test_other_lists(memory, manner, batches):
    done = memory("--gpus", 1, "--card", "T4", TAGGER, manner)
    assert done.status == 0 and batches * SCORES < done.json["peak_bytes"] < 1.07 * batches * SCORES + 128 * MIB, done


@corpus
def test_shapes_that_depend_on_values_are_computed_or_called_estimates(memory):
    small = memory("--gpus", 1, "--card", "T4", TAGGER, "select")
    assert (small.status, small.json["is_estimate"]) == (0, False) and small.json["peak_bytes"] > 4 * SCORES, small
    large = memory("--gpus", 1, "--card", "T4", TAGGER, "select", "long")
    assert (large.status, large.json["is_estimate"]) == (3, True) and "the peak is ~" in large.stdout, large
    assert large.json["peak_bytes"] % 10**8 == 0


@pytest.mark.parametrize(("card", "nearest"), [("RTX490", "RTX4090"), ("A100", "A100-40GB")])
def test_an_unknown_card_gets_the_nearest_name(memory, card, nearest):
    done = memory("--card", card, TAGGER)
    assert done.status == 2 and f"did you mean `{nearest}`" in done.stderr


@corpus
def test_a_script_that_fails_gets_no_figure(memory, tmp_path):
    (tmp_path / "broken.py").write_text("import torch\ntorch.nn.Linear(3, 3).cuda()(torch.ones(4).cuda())\n")
    done = memory("broken.py")
    assert done.status == 3 and "broken.py" in done.stderr and "peak_bytes" not in done.json, done


@corpus
def test_exec_does_not_pass_a_job_whose_late_batch_does_not_fit(memory, tmp_path):
    script = tmp_path / "tagger.py"
    script.write_text(TAGGER.read_text(encoding="utf-8").replace("Tagger().cuda()", "nn.DataParallel(Tagger().cuda())"))
    done = memory("--gpu-memory", "1GiB", script, "long", verb="exec")
    assert (done.status, done.codes("tagger"), done["tagger"]["findings"][0]["batch"]) == (1, ["out-of-memory"], 125)
    assert memory("--gpu-memory", "1GiB", script, verb="exec").status == 0


def measured_rows():
    return list(csv.DictReader((MODELS / "peaks.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t"))


@corpus
@pytest.mark.parametrize("row", measured_rows(), ids=lambda row: row["model"])
def test_a_prediction_is_near_what_a_card_has_measured(memory, row):
    transformers = pytest.importorskip("transformers")
    if row["model"] == "t5" and not transformers.__version__.startswith("5.17."):
        pytest.skip("T5 was measured with Transformers 5.17, and takes another attention kernel in later versions")
    done = memory("--nproc" if int(row["ranks"]) > 1 else "--gpus", row["ranks"], MODELS / "train.py", row["model"])
    # There NCCL held DDP's first bucket for a step longer, which it does not always do.
    late = 902_437_632 if row["model"] == "qwen" else 0
    assert done.json["peak_bytes"] + late == pytest.approx(int(row["allocated"]), rel=0.03), done
    assert done.json["reserved_bytes"] == pytest.approx(int(row["reserved"]), rel=0.1), done


def test_a_card_measures_what_was_predicted(real_gpu, memory):
    predicted = memory("--gpus", 1, TAGGER, "long").json
    done = memory("--gpus", 1, TAGGER, "long", devices="real")
    assert (done.status, done.json["source"], done.json["worst_batch"]) == (0, "measured", 125), done
    assert done.json["peak_bytes"] == pytest.approx(predicted["peak_bytes"], rel=0.03)
