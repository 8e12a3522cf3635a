"""Scripts on DeepSpeed: by itself, under its launcher, and through other frameworks."""

import importlib.util
import json
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "zero"
BY_HAND = (SCRIPTS / "by_hand.py").read_text()
SAVE = '    engine.save_checkpoint("saved", client_state={"epoch": epoch})\n'
BACKWARD = "        engine.backward(loss)\n"
PARTITIONED = {"stage": 3, "stage3_param_persistence_threshold": 10}
BFLOAT16 = {"bf16": {"enabled": True}}

pytestmark = [
    pytest.mark.corpus,
    pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs deepspeed"),
]


def config(zero, **more):
    return json.dumps({"zero_optimization": zero, **more})


def check(execute, text, argument, *options, devices="virtual"):
    return execute(*options, "train.py", argument, files={"train.py": text}, devices=devices)


def held(done):
    return {one["name"] for one in done.results[0]["checks"] if one["status"] == "held"}


@pytest.mark.parametrize(
    "settings",
    [
        config({"stage": 1}, fp16={"enabled": True, "initial_scale_power": 20}),
        config({"stage": 2}),
        config({**PARTITIONED, "offload_optimizer": {"device": "cpu"}}, **BFLOAT16),
    ],
    ids=["1-float16", "2", "3-offload-bfloat16"],
)
def test_each_stage_passes_with_its_step_and_its_restart(execute, settings):
    done = check(execute, BY_HAND, settings, "--nproc", 2)
    done.assert_passed()
    assert {"updates", "steps", "restart"} <= held(done), done
    assert any("plain torch code stood in" in note for note in done.results[0]["notes"]), done


@pytest.mark.parametrize(
    ("name", "argument", "options"),
    [
        ("with_trainer", config(PARTITIONED), ["--nproc", 2, "--resume-with", "{checkpoint}"]),
        ("with_accelerate", "3", ["--nproc", 2]),
        ("with_lightning", "deepspeed_stage_2", []),
    ],
    ids=["trainer", "accelerate", "lightning"],
)
def test_a_framework_passes(execute, name, argument, options):
    done = check(execute, (SCRIPTS / f"{name}.py").read_text(), argument, *options)
    done.assert_passed()
    assert {"updates", "steps"} <= held(done), done


@pytest.mark.parametrize("line", ["deepspeed --num_gpus 4", "--nodes 2 deepspeed --num_gpus 2"])
def test_its_launcher_gives_the_ranks(execute, line):
    done = check(execute, BY_HAND.replace(SAVE, ""), config({"stage": 0}), *line.split())
    done.assert_passed()
    assert [run["gpus"] for run in done.results[0]["runs"]] == [1, 4], done


def test_the_hosts_of_a_hostfile_are_played_here(execute):
    files = {"train.py": BY_HAND.replace(SAVE, ""), "hosts": "first.invalid slots=2\nsecond.invalid slots=2\n"}
    done = execute("deepspeed", "--hostfile", "hosts", "train.py", config({"stage": 1}), files=files)
    done.assert_passed()
    assert [run["gpus"] for run in done.results[0]["runs"]] == [1, 4], done


@pytest.mark.parametrize(
    ("optimizer", "offload", "kernel"),
    [("Lion", "none", "fused_lion"), ("Lion", "cpu", "cpu_lion"), ("Adagrad", "cpu", "cpu_adagrad")],
)
def test_other_optimisers_have_stand_ins(execute, optimizer, offload, kernel):
    zero = {"stage": 2, "offload_optimizer": {"device": offload}}
    settings = config(zero, optimizer={"type": optimizer, "params": {"lr": 0.01}})
    done = check(execute, BY_HAND.replace(SAVE, ""), settings, "--nproc", 2)
    done.assert_passed()
    assert ("steps" in held(done), any(kernel in note for note in done.results[0]["notes"])) == (True, True), done


DIVIDED = "        engine.backward(loss / engine.gradient_accumulation_steps())\n"
FAULTS = {
    "accumulation counted twice": (BACKWARD, DIVIDED, config(PARTITIONED), "loss-weighting", "backward"),
    "the same in bfloat16": (BACKWARD, DIVIDED, config({"stage": 2}, **BFLOAT16), "loss-weighting", "backward"),
    "a partitioned weight read as whole": (
        *(BACKWARD, "        loss = loss + model.mix.weight.square().sum()\n" + BACKWARD),
        *(config(PARTITIONED), "wrong-shard-layout", "mix.weight"),
    ),
    "a checkpoint on rank 0 alone": (
        *(SAVE, "    if dist.get_rank() == 0:\n    " + SAVE),
        *(config({"stage": 2}), "collective-mismatch", "save_checkpoint"),
    ),
    "a state dict of partitions": (
        *(SAVE, '    if dist.get_rank() == 0:\n        torch.save(model.state_dict(), "model.pt")\n'),
        *(config(PARTITIONED), "checkpoint-mismatch", "torch.save"),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_located(execute, fault):
    right, wrong, settings, code, line = FAULTS[fault]
    done = check(execute, BY_HAND.replace(right, wrong), settings, "--nproc", 2)
    assert line in done.blamed(done.assert_found(code))[1], done


@pytest.mark.parametrize("zero", [{"stage": 2}, PARTITIONED], ids=["2", "3"])
@pytest.mark.parametrize(("backward", "codes"), [(BACKWARD, []), (DIVIDED, ["loss-weighting"])], ids=["right", "wrong"])
def test_a_real_gpu_gives_the_same_verdicts(execute, real_gpu, zero, backward, codes):
    plain = {"type": "AdamW", "params": {"lr": 0.01, "torch_adam": True}}
    text = BY_HAND.replace(BACKWARD, backward)
    done = check(execute, text, config(zero, optimizer=plain), "--nproc", 2, devices="shared")
    assert (done.status, [one["code"] for one in done.findings]) == (len(codes), codes), done
