"""Healthy scripts that are meant to fool the loop's checks, and the same with one fault put in."""

from pathlib import Path

import pytest
from corpus import sampled

DECOYS = Path(__file__).parent / "decoys"
NAMES = sorted(file.stem for file in DECOYS.glob("*.py") if file.stem != "ranks")

# The decoy, a text and what replaces it, the code, a part of its message, and a part of the line that is blamed.
FAULTS = {
    "summed_by_hand": ("averaged_by_hand", ", dist.ReduceOp.AVG", "", "loss-weighting", "", ""),
    "clipped_before_averaging": (
        *("averaged_by_hand", "        for parameter in model.parameters():"),
        "        torch.nn.utils.clip_grad_value_(model.parameters(), 0.01)\n"
        "        for parameter in model.parameters():",
        *("update-mismatch", "clipped", "clip_grad_"),
    ),
    "step_inside_no_sync": (
        "fewer_micro_batches",
        "if index % window else",
        "if window > 1 else",
        "ranks-out-of-sync",
        "",
        "",
    ),
    "mean_of_shares": ("counted_for_each_gpu", "range(gpus)).sum()", "range(gpus)).mean()", "loss-weighting", "", ""),
    "uneven_batches": (
        *("with_replacement", "len(data) // world", "len(data) // world + 400 + 4 * rank"),
        *("collective-mismatch", "106 and 107 batches", "in loader"),
    ),
    "skipped_backward": (
        *("with_replacement", "for _ in range(3):\n    for features, labels in loader:\n"),
        "for epoch in range(40):\n    for index, (features, labels) in enumerate(loader):\n"
        "        if (rank, epoch, index) == (1, 1, 2):\n            continue\n",
        *("collective-mismatch", "skips backward", "backward()"),
    ),
    "collective_on_rank_0": (
        *(
            "million_rows",
            "    dist.all_reduce(sums)\n    if rank == 0:\n",
            "    if rank == 0:\n        dist.all_reduce(sums)\n",
        ),
        *("collective-mismatch", "where the others do not", "all_reduce"),
    ),
    "local_early_stop": (
        "first_rank_validates",
        "    dist.broadcast(stop, 0)\n",
        "",
        "collective-mismatch",
        "stops early",
        "if stop",
    ),
    "unpadded_shapes": (
        *("first_rank_validates", "dist.barrier()"),
        "dist.all_gather(list(torch.zeros(world, 2 + rank).cuda()), torch.ones(2 + rank).cuda())",
        *("collective-mismatch", "different sizes", "all_gather"),
    ),
    "one_place_for_all": (
        "token_stream",
        "default_rng(1 + rank)",
        "default_rng(1)",
        "duplicate-data",
        "same rows",
        "places.integers",
    ),
    "one_noise_for_all": (
        *(
            "shared_seed",
            "torch.randn(len(rows), 6).chunk(world)[rank].to(device)",
            "torch.randn(clean.shape).to(device)",
        ),
        *("same-randomness", "same draws", "noise ="),
    ),
    "unreduced_metric": (
        "million_rows",
        "    dist.all_reduce(sums)\n",
        "",
        "metric-mismatch",
        "on one GPU",
        "validation: ",
    ),
    "read_without_waiting": (
        *("ordered_files", 'while not os.path.exists("done"):\n    time.sleep(0.05)', "time.sleep(0.3)"),
        *("file-race", "may still be writing", "torch.load"),
    ),
    "load_onto_first_gpu": (
        *("ordered_files", 'torch.load("model.pt", map_location=device)', 'torch.load("model.pt")'),
        *("tensor-on-other-gpu", "cuda:0", "model.pt"),
    ),
    "divided_later": (
        *("few_kinds_of_row", "nn.functional.cross_entropy(model(bits.float()), bits.sum(1) % 2).backward()"),
        "loss = nn.functional.cross_entropy(model(bits.float()), bits.sum(1) % 2)\n    loss.div(world).backward()",
        *("loss-weighting", "0.5 times", "div(world)"),
    ),
    "sum_over_a_constant": (
        *("few_kinds_of_row", "% 2).backward()", '% 2, reduction="sum").div(2).backward()'),
        *("loss-weighting", "0.5 times", "cross_entropy"),
    ),
    "factor_without_loader": (
        "few_kinds_of_row",
        "% 2).backward()",
        '% 2, reduction="sum").backward()',
        "loss-weighting",
        "",
        "cross_entropy",
    ),
}
SAMPLE = ["uneven_batches", "local_early_stop", "clipped_before_averaging", "load_onto_first_gpu"]


def options_of(name):
    return ["--gpus" if name in ("partial_load", "counted_for_each_gpu") else "--nproc", 2]


@pytest.mark.parametrize("name", sampled(NAMES, ["local_and_global", "token_stream"]))
def test_decoy_passes(execute, name):
    execute(*options_of(name), f"{name}.py").assert_passed()


@pytest.mark.parametrize("name", sampled(FAULTS, SAMPLE))
def test_fault_gets_its_own_cause_and_line(execute, name):
    decoy, right, wrong, code, message, line = FAULTS[name]
    text = (DECOYS / f"{decoy}.py").read_text()
    assert text.count(right) == 1
    done = execute(*options_of(decoy), "faulty.py", files={"faulty.py": text.replace(right, wrong)})
    finding = done.assert_found(code)
    file, blamed = done.blamed(finding)
    assert (message in finding["message"], file, line in blamed) == (True, "faulty.py", True), done


@pytest.mark.corpus
def test_an_optimiser_that_takes_a_norm_before_it_reduces_is_found(execute):
    text = (DECOYS.parent / "corpus/verdicts/optimizer_averages.py").read_text()
    faulty = text.replace("weight.grad.clone()", "weight.grad / weight.grad.norm()")
    done = execute("--nproc", 2, "faulty.py", files={"faulty.py": faulty})
    assert "all_reduce" in done.blamed(done.assert_found("update-mismatch"))[1]


@pytest.mark.corpus
def test_a_count_from_an_argument_is_given_for_one_gpu(execute):
    text = (DECOYS.parent / "corpus/verdicts/needs_two_norms.py").read_text()
    files = {"counted.py": "import sys\n" + text.replace("== 2", "== int(sys.argv[-1])")}
    done = execute("--nproc", 2, "--one-gpu-with", "1", "counted.py", 2, files=files)
    assert (done.status, "against one GPU" in done.stdout) == (0, True), done


def test_a_long_epoch_is_shortened_and_a_rare_branch_is_listed(execute):
    done = execute("--nproc", 2, "million_rows.py")
    done.assert_passed()
    (result,) = done.results
    assert len(done.said("validation")) == 2, done
    assert [done.blamed(line)[1].strip() for line in result["not_reached"]] == ['print("another thousand")']
    assert any("gradients" in text and "one GPU" in text for text in result["checked"]), done


@pytest.mark.corpus
def test_a_factor_is_confirmed_where_each_epoch_has_a_new_optimiser(execute):
    text = (DECOYS.parent / "corpus/loop/digit_sorter.py").read_text()
    files = {"faulty.py": text.replace("loss.backward()", "(loss / dist.get_world_size()).backward()")}
    assert execute("--nproc", 2, "faulty.py", files=files).assert_found("loss-weighting")["confirmed"]
