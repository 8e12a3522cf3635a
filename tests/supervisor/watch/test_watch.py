"""`dpcheck watch` leaves a job as it is, and says what went wrong in it."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import Report, marked_line

JOB = Path(__file__).parent / "job.py"
corpus = pytest.mark.corpus


@pytest.fixture
def start(command, tmp_path):
    def begin(*arguments, devices="virtual", env=None, launcher=()):
        chosen = ["--devices", devices] if devices else []
        line = [*launcher, command, "watch", *chosen, "--json", "report.json", *map(str, arguments)]
        streams = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(line, cwd=tmp_path, env=os.environ | (env or {}), text=True, **streams)

    return begin


@pytest.fixture
def watch(start, tmp_path):
    def run(*arguments, **how):
        process = start(*arguments, **how)
        stdout, stderr = process.communicate(timeout=600)
        report = tmp_path / "report.json"
        return Report(process.returncode, stdout, stderr, report.exists() and json.loads(report.read_bytes()), tmp_path)

    return run


def found(done, code, blame):
    assert done.status != 0 and done.codes("job")[:1] == [code] and done.json["blame"] == blame, done
    return done["job"]["findings"][0]


def test_a_healthy_job_ends_with_the_same_weights_and_its_own_status(watch, command):
    done = watch("--nproc", 2, JOB, 70, "status")
    line = [command, "exec", "--no-check", "--devices", "virtual", "--nproc", "2", JOB, "70"]
    alone = subprocess.run(line, capture_output=True, text=True, check=True)
    assert (done.status, done.codes("job"), done.stdout.split()[-1]) == (7, [], alone.stdout.split()[-1]), done
    assert "alike in 7 samples" in done.stderr and "the same bits twice" in done.stderr
    assert not (done.folder / "dpcheck-out").exists()


def test_a_program_without_torch_passes_through(watch):
    done = watch("sh", "-c", "echo out; exit 5", devices="")
    assert (done.status, done.stdout, done.json["job_status"]) == (5, "out\n", 5)
    assert "nothing was watched" in done.stderr


@pytest.mark.parametrize("words", [[], ["gone.py"], ["no-such-program"], ["--gpu-memory", "much", "sh"]])
def test_a_wrong_call_is_refused(watch, words):
    assert watch(*words, devices="").status == 2


def test_a_signal_reaches_the_job(start):
    process = start("sh", "-c", "trap 'exit 9' USR1; echo ready; while :; do sleep 0.1; done", devices="")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGUSR1)
    process.communicate(timeout=30)
    assert process.returncode == 9


@corpus
def test_the_job_outlives_a_dpcheck_that_is_killed(start):
    process = start("--gpus", 1, JOB, 400)
    assert process.stdout.readline() == "training\n"
    process.kill()
    stdout, stderr = process.communicate(timeout=120)
    assert len(stdout.strip()) == 64 and "Error" not in stderr


def test_a_job_runs_where_no_notes_can_be_kept(watch):
    done = watch("sh", "-c", "echo out", devices="", env={"TMPDIR": "/proc/none"})
    assert (done.status, done.stdout) == (0, "out\n") and "unwatched" in done.stderr


def assert_laid_at_the_bad_row(done):
    finding = found(done, "fails-on-cpu", "batch")
    assert (finding["batch"], finding["subject"], finding["line"]) == (40, "row 5", marked_line(JOB, "index")), done
    bundle = done.folder / finding["bundle"]
    assert bundle.stat().st_mode & 0o077 == 0 and (bundle / "finding.txt").exists() and list(bundle.glob("*.pt"))
    return finding


def test_an_index_out_of_range_is_laid_at_its_batch_and_row(watch):
    assert "index 325" in " ".join(assert_laid_at_the_bad_row(watch("--gpus", 1, JOB, 60, "index"))["evidence"])


@corpus
def test_so_it_is_on_one_of_two_ranks_under_torchrun(watch):
    done = watch("torchrun", "--standalone", "--nproc-per-node", 2, JOB, 60, "index")
    assert assert_laid_at_the_bad_row(done)["replica"] == 1


@corpus
def test_and_where_each_rank_has_a_dpcheck_of_its_own(watch):
    launcher = ["torchrun", "--standalone", "--nproc-per-node", "2", "--no-python"]
    done = watch("--gpus", 2, JOB, 60, "index", launcher=launcher)
    assert assert_laid_at_the_bad_row(done)["replica"] == 1


@corpus
@pytest.mark.parametrize(
    ("fault", "code"), [("long", "out-of-memory"), ("nan", "fails-on-cpu"), ("unreadable", "crash")]
)
def test_other_bad_batches(watch, fault, code):
    assert found(watch("--gpus", 1, "--gpu-memory", "64MiB", JOB, 60, fault), code, "batch")["batch"] == 40


@corpus
def test_an_error_that_any_batch_brings_is_the_codes(watch):
    assert found(watch("--gpus", 1, JOB, 60, "code"), "fails-on-cpu", "code")["line"] == marked_line(JOB, "code")


@corpus
def test_an_error_that_the_script_catches_before_it_exits_is_seen(watch):
    found(watch("--gpus", 1, JOB, 60, "caught"), "fails-on-cpu", "code")


@corpus
def test_the_bad_batch_is_found_among_those_that_were_taken_ahead(watch):
    assert_laid_at_the_bad_row(watch("--gpus", 1, JOB, 60, "index", env={"AHEAD": "6"}))


@corpus
def test_growth_is_announced_before_memory_runs_out(watch):
    done = watch("--gpus", 1, "--gpu-memory", "160MiB", JOB, 1000, "leak")
    found(done, "memory-growth", "code")
    assert done.stderr.index("will be full at about update 6") < done.stderr.index("Traceback")


@corpus
def test_a_drift_at_one_update_is_the_codes(watch):
    done = watch("--nproc", 2, JOB, 80, "drift")
    assert "after update 41 exactly" in found(done, "ranks-out-of-sync", "code")["evidence"][-1]
    assert (done.status, done.json["job_status"]) == (1, 0)


@corpus
@pytest.mark.parametrize(
    ("fault", "code", "blame"),
    [
        ("flip:device=1,rate=0.003", "faulty-device", "machine"),
        ("link:from=0,to=1,rate=0.05", "faulty-link", "machine"),
        ("stall:device=1,after=4000", "hang", None),
        ("lose:device=1,after=4000", "crash", "machine"),
    ],
)
def test_a_fault_of_the_machine(watch, fault, code, blame):
    finding = found(watch("--nproc", 2, "--timeout", 8, JOB, 200, env={"DPCHECK_VIRTUAL_FAULT": fault}), code, blame)
    assert finding["replica"] == 1 or code == "faulty-link"


def test_ranks_that_can_never_pair_are_ended(watch):
    done = watch("--nproc", 2, JOB, 60, "parting")
    finding = found(done, "collective-mismatch", "code")
    assert f"`broadcast` of Float [3] at job.py:{marked_line(JOB, 'parting')}" in finding["message"]


@corpus
def test_a_hang_is_reported_and_the_job_is_left_running(start, tmp_path):
    process = start("--nproc", 2, JOB, 60, "sleep")
    report = next(line for line in process.stderr if line.startswith("error[hang]"))
    assert f"rank 1 (GPU 1) stands still at job.py:{marked_line(JOB, 'sleep')}" in report
    time.sleep(2)
    assert process.poll() is None
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM
    assert json.loads((tmp_path / "report.json").read_bytes())["scenarios"][0]["findings"][0]["code"] == "hang"


@corpus
def test_a_rank_that_works_alone_for_long_is_no_hang(watch):
    done = watch("--nproc", 2, "--timeout", 7, JOB, 60, "busy")
    assert (done.status, done.codes("job")) == (0, []), done


@corpus
def test_a_slow_rank_is_named(watch):
    done = watch("--nproc", 2, JOB, 200, "slow")
    assert done.status == 0 and "rank 1 is the slow one" in done.stderr, done


@corpus
@pytest.mark.parametrize(("fault", "codes"), [("", []), ("flip:device=1,rate=0.0004", ["faulty-device"])])
def test_a_soak_of_exec(command, tmp_path, fault, codes):
    line = [command, "exec", "--devices=virtual", "--nproc=2", "--steps=2", "--soak=60s", "--json=r.json", JOB, "400"]
    done = subprocess.run(line, cwd=tmp_path, env=os.environ | {"DPCHECK_VIRTUAL_FAULT": fault}, capture_output=True)
    (job,) = json.loads((tmp_path / "r.json").read_bytes())["scenarios"]
    assert [one["code"] for one in job["findings"]] == codes, done.stdout
    assert next(one["status"] for one in job["checks"] if one["name"] == "soak") == ("failed" if fault else "held")


def test_on_a_card_a_device_side_assert_is_laid_at_its_batch(real_gpu, watch):
    done = watch(JOB, 60, "index", devices="")
    assert "on virtual GPUs: IndexError" in " ".join(assert_laid_at_the_bad_row(done)["evidence"])


def test_on_a_card_a_shortage_is_laid_at_its_batch(real_gpu, watch):
    done = watch("--gpu-memory", "1GiB", JOB, 60, "long", devices="", env={"LONG": "200000"})
    assert found(done, "out-of-memory", "batch")["batch"] == 40


CAPTURES = """
import time, torch, torch.distributed as dist
dist.init_process_group("nccl")
rank = dist.get_rank()
dist.all_gather([torch.zeros(1 + one).cuda() for one in (0, 1)], torch.zeros(1 + rank).cuda())
time.sleep(10 * rank)
dist.barrier()
model, rows = torch.nn.Linear(8, 8).cuda(), torch.ones(4, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step():
    model(rows).sum().backward()
    optimizer.step()
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3):
        step()
torch.cuda.synchronize()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    step()
graph.replay()
compiled = torch.compile(torch.nn.Linear(8, 8).cuda(), backend="aot_eager", fullgraph=True)
compiled(rows).sum().backward()
dist.destroy_process_group()
"""


def test_on_a_card_coalesced_calls_graphs_and_compilation_are_left_alone(real_gpu, watch, tmp_path):
    (tmp_path / "job.py").write_text(CAPTURES, encoding="utf-8")
    done = watch("--nproc", 2, "job.py", devices="shared")
    assert (done.status, done.codes("job"), done["job"]["not_checked"]) == (0, [], []), done


def test_on_a_card_nccls_collectives_are_seen_to_part(real_gpu, watch):
    found(watch("--nproc", 2, JOB, 60, "parting", devices="shared"), "collective-mismatch", "code")
