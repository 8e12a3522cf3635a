"""What `dpcheck exec` says of the models in scripts/."""

import os

import pytest


def test_a_silent_fault_is_found_and_a_local_class_cannot_be_saved_as_a_scenario(execute):
    done = execute("--save-scenario", "saved.py", "silent_penalty.py")
    file, line = done.blamed(done.assert_found("replica-parameters-empty"))
    assert (file, "self.parameters()" in line) == ("silent_penalty.py", True)
    assert not (done.folder / "saved.py").exists()
    assert any("scenario" in line and "Penalised" in line for line in done.text.splitlines()), done


def test_an_unwrapped_model_is_tried_on_several_gpus(execute):
    execute("unwrapped.py", "forward").assert_found("shard-padded-length")


@pytest.mark.corpus
def test_entry_names_the_method_to_check(execute):
    execute("--entry", "Topics.losses", "unwrapped.py", "losses").assert_found("shard-padded-length")


def test_a_crash_in_the_loss_is_traced_to_a_wrongly_gathered_state(execute):
    done = execute("gathered_state.py")
    done.assert_found("wrong-gather-axis")
    assert "Expected input batch_size (4) to match target batch_size (8)" in done.text


def test_a_crash_in_backward_is_traced_to_a_vector_of_losses(execute):
    done = execute("gathered_losses.py")
    assert "mean" in done.assert_found("loss-weighting")["fix"]
    assert "grad can be implicitly created only for scalar outputs" in done.text


@pytest.mark.corpus
def test_a_healthy_gan_under_amp_passes(execute):
    done = execute("gan.py")
    done.assert_passed()
    assert set(done.said("dtype")) == {"torch.float16"}


@pytest.mark.corpus
def test_an_encoder_and_a_decoder_with_carried_state_and_accumulation_pass(execute):
    execute("translator.py").assert_passed()


@pytest.mark.corpus
def test_a_fault_in_the_second_of_two_models_is_found(execute):
    done = execute("translator.py", "--faulty")
    assert "state.mean(0)" in done.blamed(done.assert_found("rows-interact"))[1]


def test_ranks_that_accumulate_under_no_sync_pass_behind_torchrun(execute, free_port):
    loopback = ["--master_addr", "127.0.0.1", "--master_port", free_port]
    done = execute("torchrun", "--nproc_per_node", 2, *loopback, "accumulating_ranks.py")
    done.assert_passed()
    assert ("ddp", 2) in [(run["strategy"], run["gpus"]) for result in done.results for run in result["runs"]]


def test_spawned_ranks_with_the_same_rows_are_found_and_stopped(execute, free_port):
    done = execute("--steps", 3, "spawned_ranks.py", free_port)
    done.assert_found("duplicate-data")
    assert [os.path.exists(f"/proc/{process}") for process in done.said("process")] == [False] * 2
