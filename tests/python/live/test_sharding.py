"""Sharded scripts with one fault switched on. A comment with the fault's name marks the line that must be reported."""

from pathlib import Path

import pytest
from corpus import sampled

FOLDER = Path(__file__).with_name("sharding")
HEALTHY = [
    "megatron.py 2",
    "megatron.py 4",
    "megatron.py 2 own_draws",
    "fully_sharded.py 2",
    "fully_sharded.py 4",
    "fully_sharded.py 2 fixed_divisor",
    "stages.py 2",
    "two_axes.py 2",
    "two_axes.py 4",
]
FAULTY = {
    "megatron.py 2 no_forward_sum": "missing-reduction",
    "megatron.py 2 no_backward_sum": "missing-reduction",
    "megatron.py 2 bias_in_sum": "missing-reduction",
    "megatron.py 2 sum_in_backward_too": "missing-reduction",
    "megatron.py 4 whole_world": "missing-reduction",
    "megatron.py 2 fused_in_runs": "wrong-shard-layout",
    "megatron.py 2 strided": "wrong-shard-layout",
    "megatron.py 2 own_seeds": "ranks-out-of-sync",
    "megatron.py 2 only_pairs_without_sum": "ranks-out-of-sync",
    "megatron.py 2 own_norm": "update-mismatch",
    "megatron.py 2 first_rank_saves": "checkpoint-mismatch",
    "fully_sharded.py 2 early_optimizer": "update-mismatch",
    "fully_sharded.py 2 root_left_out": "ranks-out-of-sync",
    "fully_sharded.py 2 no_sampler": "duplicate-data",
    "fully_sharded.py 2 summed_loss": "loss-weighting",
    "fully_sharded.py 2 ignored_labels": "loss-weighting",
    "fully_sharded.py 2 batch_norm": "rows-interact",
    "stages.py 2 own_norm": "update-mismatch",
}


def check(execute, call, **how):
    name, ranks, *words = call.split()
    return execute("--nproc", ranks, name, *words, files={name: (FOLDER / name).read_text()}, **how)


@pytest.mark.parametrize("call", sampled(HEALTHY, ["fully_sharded.py 2"]))
def test_a_healthy_script_passes(execute, call):
    done = check(execute, call)
    assert done.status == 0, done


@pytest.mark.parametrize("call", sampled(FAULTY, []))
def test_a_fault_is_named(execute, call):
    done, (name, _, fault) = check(execute, call), call.split()
    assert (done.status, [one["code"] for one in done.findings[:1]]) == (1, [FAULTY[call]]), done
    lines = (FOLDER / name).read_text().splitlines()
    marked = [number for number, line in enumerate(lines, 1) if fault in line.partition("  # ")[2].split()]
    assert not marked or done.findings[0]["line"] in marked, done


@pytest.mark.parametrize("layer", ["LSTM", pytest.param("GRU", marks=pytest.mark.corpus)])
def test_a_layer_that_is_cut_off_from_its_updates_is_found(execute, layer):
    (finding,) = check(execute, f"recurrent.py 2 {layer}").findings
    assert (finding["code"], finding["confirmed"]) == ("update-mismatch", True)
    assert "flatten_parameters = lambda: None" in finding["fix"]


@pytest.mark.corpus
def test_that_layer_passes_without_flattening(execute):
    check(execute, "recurrent.py 2 LSTM unflattened").assert_passed()


@pytest.mark.parametrize(
    ("words", "codes"), [("LSTM", ["update-mismatch"]), ("GRU", ["update-mismatch"]), ("GRU unflattened", [])]
)
def test_a_real_gpu_cuts_that_layer_off_too(execute, real_gpu, words, codes):
    done = check(execute, f"recurrent.py 2 {words}", devices="shared")
    assert (done.status, [one["code"] for one in done.findings if one["confirmed"]]) == (len(codes), codes), done


@pytest.mark.corpus
def test_repeated_rows_are_laid_to_the_ranks_that_should_differ(execute):
    (finding,) = check(execute, "two_axes.py 4 overlapping_seeds").findings
    assert finding["message"].startswith("ranks 0 and 2 train on the same rows, 1 step apart")
    assert "dp_rank" in finding["fix"]


@pytest.mark.corpus
def test_a_script_that_needs_its_ranks_gets_the_checks_without_a_reference(execute):
    done = check(execute, "megatron.py 2 only_pairs")
    assert (done.status, done.findings) == (3, []), done
    assert "the script cannot run on one rank" in done.stdout
    assert any(line.startswith("that copies of a weight stay equal") for line in done.results[0]["checked"]), done


@pytest.mark.corpus
@pytest.mark.parametrize("call", ["trainer 1", "trainer 2", "accelerate 1", "accelerate 2", "lightning 1"])
def test_a_frameworks_own_sharding_passes(execute, call):
    pytest.importorskip("lightning" if "lightning" in call else "transformers")
    done = check(execute, f"frameworks.py 2 {call}")
    assert done.status == 0, done
    assert "fsdp on 2" in done.stdout


CASES = Path(__file__).parents[1] / "capture/cases"
UNDER_FSDP = {
    "activity_lstm.py": ["update-mismatch"],
    "tagger_bilstm.py": [],  # its batch cannot be cut for ranks
    "sentiment_bilstm.py": ["tensor-left-on-cpu", "update-mismatch"],
    "punctuation_lstm.py": ["update-mismatch", "loss-weighting"],
}


def test_packed_sequence_scenarios_under_fsdp(check_files):
    files = {name: (CASES / name).read_text() for name in UNDER_FSDP}
    files["unflattened.py"] = files["activity_lstm.py"] + "\nnn.LSTM.flatten_parameters = lambda self: None\n"
    report = check_files(files, "--strategy", "fsdp")
    assert {name: report.codes(Path(name).stem) for name in UNDER_FSDP} == UNDER_FSDP, report
    assert [run["status"] for run in report["unflattened"]["runs"] if run["strategy"] == "fsdp"] == ["ok"]
