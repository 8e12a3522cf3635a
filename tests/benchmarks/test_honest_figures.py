"""The pieces of benchmarks/ whose mistakes would pass for good figures."""

import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))

import tree_memory
from figures import MIB, Figure
from hand_script import require_all_runs, script_run, statuses
from timed_runs import Refused, check

HELD = 128 * MIB
WAIT = "print(flush=True); input()"
FILL_MEMFD = f"file = os.memfd_create('record'); os.posix_fallocate(file, 0, {HELD})"
ALLOCATE = f"held = b'x' * {HELD}; {WAIT}"
HOLDERS = {
    "a child in its own session": f"subprocess.run([sys.executable, '-c', {ALLOCATE!r}], start_new_session=True)",
    "an unmapped memfd": f"{FILL_MEMFD}; {WAIT}",
    "a memfd that is open twice and mapped": f"{FILL_MEMFD}; view = mmap.mmap(file, 0); view.find(b'x'); {WAIT}",
    "a memfd that is only mapped": f"{FILL_MEMFD}; view = mmap.mmap(file, 0); os.closerange(file, file + 9); {WAIT}",
}
NORMALISED = """
import torch

def model():
    return torch.nn.Sequential(torch.nn.Linear(5, 4, bias=False), torch.nn.{layer}(4))

def batches():
    return [(torch.randn(8, 5), torch.randint(4, (8,)))]

def step(model, batch, device):
    return torch.nn.functional.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
"""


def sampled(code):
    command = [sys.executable, "-c", f"import mmap, os, subprocess, sys; {code}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        sampler = tree_memory.PeakSampler(process.pid)
        sampler.start()
        sampler.stop()
        process.communicate(b"\n")
    return sampler


@pytest.mark.skipif(not tree_memory.is_measurable(), reason="needs Pss_Anon and the lists of children in /proc")
class TestMemory:
    @pytest.mark.parametrize("holder", HOLDERS)
    def test_counts_once(self, holder):
        assert HELD < sampled(HOLDERS[holder]).tree_peak < 1.5 * HELD

    def test_the_root_s_own_peak_leaves_out_its_children(self):
        assert 0 < sampled(HOLDERS["a child in its own session"]).root_peak < HELD < sampled(ALLOCATE).root_peak


def test_only_the_right_verdict_counts(command, scenarios, tmp_path):
    declared, healthy = scenarios / "faults/tagger_width.yaml", scenarios / "faults/tagger_width_fixed.yaml"
    faulty = tmp_path / "faulty.yaml"
    faulty.write_text(declared.read_text().replace("expect:", "# expect:"))

    assert "shard-padded-length" in check(command, [faulty], "dp", codes=["shard-padded-length"]).outputs[0]
    for file, codes, reason in (
        (faulty, [], "exit status 1, not 0"),
        (healthy, ["shard-padded-length"], "exit status 0, not 1"),
        (faulty, ["unsplit-input"], "not unsplit-input"),
        (declared, [], "not consistent"),  # though it exits with 0
    ):
        with pytest.raises(Refused, match=reason):
            check(command, [file], "dp", codes=codes)


@pytest.mark.parametrize("last_line", ["", '{"run": "parallel", "status": "raised"}\n'])
def test_a_baseline_that_lacks_a_run_is_refused(last_line):
    start = '{"run": "cpu", "status": "agrees"}\n{"run": "gpu", "status": "agrees"}\n'
    require_all_runs(start + '{"run": "parallel", "status": "agrees"}\n')
    with pytest.raises(Refused):
        require_all_runs(start + last_line)


@pytest.mark.parametrize("strategy", ["dp", "ddp"])
@pytest.mark.parametrize(("layer", "status"), [("LayerNorm", "agrees"), ("BatchNorm1d", "differs")])
def test_the_baseline_tells_a_faulty_model_from_a_healthy_one(engine, tmp_path, strategy, layer, status):
    file = tmp_path / "scenario.py"
    file.write_text(NORMALISED.format(layer=layer))
    for output in script_run(sys.executable, Path(engine), file, strategy, "virtual").outputs:
        assert statuses(output) == {"cpu": "agrees", "gpu": "agrees", "parallel": status}, output


@pytest.mark.parametrize("goal", [{"at_most": 0.5}, {"faster": 2}, {"under": 2}])
def test_a_goal_is_met_only_on_its_good_side(goal):
    assert [Figure("work", ours, 4, **goal).met for ours in (1, 3)] == [True, False]
