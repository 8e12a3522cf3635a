"""What a script does outside its model, and that `exec` must still take into account."""

import pytest


def test_switches_late_calls_and_attributes_that_the_script_reads(execute):
    done = execute("--steps", 3, "between_calls.py")
    assert {(one["function"].split(".")[0], one["code"]) for one in done.findings} == {
        ("Switched", "rows-interact"),
        ("Penalised", "replica-state-lost"),
        ("TwoWays", "rows-interact"),
    }, done


@pytest.mark.corpus
def test_uneven_steps_under_join_pass(execute):
    execute("--nproc", 2, "--steps", 4, "by_hand.py", "join").assert_passed()


def test_ranks_that_update_differently_are_out_of_sync(execute):
    assert not execute("--nproc", 2, "--steps", 3, "by_hand.py", "decay").assert_found("ranks-out-of-sync")["confirmed"]


def test_a_batch_that_fits_only_on_several_gpus_passes_and_a_larger_one_does_not(execute):
    execute("--gpu-memory", "184MiB", "wide.py", 1024).assert_passed()
    execute("--gpu-memory", "184MiB", "wide.py", 2048).assert_found("out-of-memory")


def test_a_loss_that_is_summed_is_not_taken_for_the_rows_of_another_kind_of_call(execute):
    execute("two_kinds_of_call.py").assert_passed()


@pytest.mark.corpus
def test_the_third_call_of_an_evaluation_is_checked_if_its_line_is_new(execute):
    assert execute("two_kinds_of_call.py", "decode").assert_found("wrong-gather-axis")["confirmed"]
