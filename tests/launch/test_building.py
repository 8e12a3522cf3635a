import os

import pytest
from stand_in import COMMAND


def test_arguments_status_and_stdout_are_the_commands_own(checkout):
    result = checkout.run("run", "two words", "", STATUS="1")
    assert (result.returncode, result.stdout) == (1, "run\ntwo words\n\n")
    assert "building for torch 2.11.0+cpu" in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "compiler output" in next(checkout.cache.glob("builds/*/build.log")).read_text()
    assert not (checkout.root / "tests-configured").exists()
    assert checkout.calls() == []


def test_a_warm_start_through_a_link_is_silent_and_builds_nothing(checkout):
    checkout.run()
    (checkout.folder / "link").symlink_to(checkout.root / "launch/dpcheck")
    checkout.write("src/__pycache__/module.pyc", "")
    result = checkout.run("again", program=checkout.folder / "link")
    assert (result.returncode, result.stdout, result.stderr) == (0, "again\n", "")
    assert len(checkout.builds()) == 1


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="with a GPU, everything is built")
def test_a_script_does_not_wait_for_what_it_does_not_need(checkout):
    assert checkout.run("exec").stdout == "exec\n"
    assert not (checkout.root / "models-built").exists()
    checkout.run("run")
    assert (checkout.root / "models-built").exists()
    assert checkout.run("exec").stderr == ""


def test_a_changed_source_is_rebuilt(checkout):
    checkout.run()
    checkout.write("src/command.sh", COMMAND.replace("printf", "echo new; printf"))
    assert checkout.run("x").stdout == "new\nx\n"


def test_another_torch_starts_from_an_empty_tree(checkout):
    checkout.run()
    [tree] = (checkout.cache / "builds").iterdir()
    (tree / "old.o").touch()
    checkout.set_torch("2.12.0")
    assert "building for torch 2.12.0" in checkout.run().stderr
    assert not (tree / "old.o").exists()


def test_a_failed_build_is_status_3_and_never_runs_the_old_command(checkout):
    checkout.run()
    checkout.write("src/build.sh", "echo no such header; exit 1")
    for _ in range(2):
        result = checkout.run("x")
        assert (result.returncode, result.stdout) == (3, "")
        assert "no such header" in result.stderr
        assert result.stderr.endswith("/build.log\n")


def test_ranks_share_one_build(checkout):
    ranks = [checkout.start(str(rank)) for rank in range(4)]
    assert [rank.communicate()[0] for rank in ranks] == ["0\n", "1\n", "2\n", "3\n"]
    assert len(checkout.builds()) == 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_build_escapes_a_ranks_core_binding_and_the_command_keeps_it(checkout):
    core = str(min(os.sched_getaffinity(0)))
    checkout.write("src/command.sh", "#!/bin/sh\ntaskset -pc $$")
    result = checkout.run(before=("taskset", "-c", core), OMPI_COMM_WORLD_SIZE="2")
    assert result.stdout.split()[-1] == core
    assert checkout.builds()[0] != core


def test_a_cache_that_cannot_be_written_is_named(checkout):
    result = checkout.run(DPCHECK_CACHE=str(checkout.root / "CMakeLists.txt/cache"))
    assert result.returncode == 3
    assert "set DPCHECK_CACHE" in result.stderr
