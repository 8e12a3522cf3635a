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
    "own_skip": ("agreed_skip", "        dist.all_reduce(skips)\n", "", "collective-mismatch", "own", "skips ="),
    "own_clock": (
        *("agreed_skip", "    dist.broadcast_object_list(is_late)\n", ""),
        *("collective-mismatch", "own", "time.time()"),
    ),
    "own_patience": (
        *("shared_early_stop", "is_over(shared.item())", "is_over(own.item())"),
        *("collective-mismatch", "own", "if "),
    ),
    "own_choice": ("shared_early_stop", "score = shared", "score = own", "metric-mismatch", "on one GPU", "score <"),
    "swallowed_shortage": ("caught_shortage", "sys.exit(1)", "continue", "collective-mismatch", "memory", "except"),
    "folder_of_first_rank": (
        *("caught_shortage", 'os.makedirs("logs", exist_ok=True)'),
        'if rank == 0:\n    os.makedirs("logs", exist_ok=True)\nelse:\n    torch.randn(2000, 2000).inverse()',
        *("file-race", "`logs`", "open("),
    ),
    "all_keys_filtered": (
        *("caught_shortage", 'key.removeprefix("module."): one', "key: one"),
        *("checkpoint-mismatch", "changes nothing", "load_state_dict"),
    ),
    "first_ranks_predictions": (
        *("keyed_predictions", "for part in parts", "for part in parts[:1]"),
        *("output-mismatch", "lacks rows", "writelines"),
    ),
    "padding_in_predictions": (
        *("keyed_predictions", 'records = list({record["key"]: record for record in records}.values())\n', ""),
        *("output-mismatch", "more than once", "all_gather_object"),
    ),
    "padding_in_long_evaluation": (
        *("long_evaluation", "test loss {losses.sum():.2f}", "test loss {torch.cat(parts, 1)[1].sum():.2f}"),
        *("metric-mismatch", "on one GPU", "test loss"),
    ),
    "own_split": (
        *("own_fake_data", "table(128, seed=rank)", "torch.utils.data.random_split(table(160), [128, 32])[0]"),
        *("data-mismatch", "same indices", "random_split"),
    ),
    "split_twice": (
        *("own_fake_data", "table(128, seed=rank)", "torch.utils.data.Subset(table(256), range(rank, 256, world))"),
        *("data-coverage", "leave rows out", "DataLoader"),
    ),
    "parts_split_twice": (
        *("stream_of_parts", "[rank::world]", "[rank::world][rank::world]"),
        *("data-coverage", "leave rows out", "DataLoader"),
    ),
    "one_seed_for_workers": (
        *("noisy_workers", "manual_seed(rank)", "manual_seed(0)"),
        *("same-randomness", "workers", "DataLoader"),
    ),
    "sum_at_update_5000": ("late_phases", "square().mean()", "square().sum()", "loss-weighting", "", "square"),
    "sum_that_grows": ("late_phases", "abs().mean()", "abs().sum()", "loss-weighting", "", "abs"),
    "labels_from_zero": ("gathered_negatives", " + rank * len(queries)", "", "index-out-of-shard", "zero", "labels ="),
    "factor_in_mixup": ("late_mixup", "loss.backward()", "(loss / world).backward()", "loss-weighting", "0.5", "world"),
    "own_error_without_one_gpu": (
        *("gathered_negatives", "    keys = torch.cat(", "    keys = keys.values.T\n    keys = torch.cat("),
        *("fails-on-cpu", "however many", "keys.values"),
    ),
    "pinned_before_choosing": (
        *("own_fake_data", "rank, world, device = start()"),
        "rank, world, device = start()\nwith torch.cuda.device(0):\n    torch.ones(1).pin_memory()",
        *("tensor-on-other-gpu", "pins memory", "pin_memory"),
    ),
}
SAMPLE = [
    *("uneven_batches", "local_early_stop", "clipped_before_averaging", "load_onto_first_gpu"),
    *("own_skip", "parts_split_twice", "labels_from_zero"),
]


def options_of(name):
    return ["--gpus" if name in ("partial_load", "counted_for_each_gpu") else "--nproc", 2]


@pytest.mark.parametrize("name", sampled(NAMES, ["local_and_global", "token_stream", "keyed_predictions"]))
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


def test_a_long_epoch_is_skipped_through_and_nothing_made_up_is_shown(execute):
    text = (DECOYS / "million_rows.py").read_text().replace("step % 1000 == 0", "step % 20_000 == 0")
    done = execute("--nproc", 2, "--budget", "4m", "long.py", files={"long.py": text})
    done.assert_passed()
    (result,) = done.results
    checks = {one["name"]: one["status"] for one in result["checks"]}
    assert (done.said("validation"), checks["updates"], checks["metrics"]) == ([], "held", "held"), done
    assert [done.blamed(line)[1].strip() for line in result["not_reached"]] == ['print("another thousand")']
    assert any("whole epochs" in text for text in result["not_checked"]), done


@pytest.mark.corpus
def test_at_the_end_of_the_budget_the_report_has_what_is_known(execute):
    slow = (DECOYS / "own_fake_data.py").read_text() + "import time\ntime.sleep(600)\n"
    done = execute("--nproc", 2, "--budget", "12s", "slow.py", files={"slow.py": slow})
    assert (done.status, "--budget gives more" in done.stdout) == (3, True), done


@pytest.mark.corpus
def test_a_factor_is_confirmed_where_each_epoch_has_a_new_optimiser(execute):
    text = (DECOYS.parent / "corpus/loop/digit_sorter.py").read_text()
    files = {"faulty.py": text.replace("loss.backward()", "(loss / dist.get_world_size()).backward()")}
    assert execute("--nproc", 2, "faulty.py", files=files).assert_found("loss-weighting")["confirmed"]
