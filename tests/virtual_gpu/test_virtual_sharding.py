"""PyTorch's sharded training on virtual GPUs, one feature at a time, against a plain computation."""

import subprocess
from pathlib import Path

import pytest

PROBE = Path(__file__).with_name("sharded_features.py")


@pytest.mark.corpus
@pytest.mark.parametrize("ranks", [2, 4])
def test_every_feature_holds(command, tmp_path, ranks):
    line = [command, "exec", "--no-check", "--devices", "virtual", "--nproc", str(ranks), PROBE]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


MESH = """
import sys, torch
from torch.distributed.device_mesh import init_device_mesh
if sys.argv[1:]:
    torch.ones(1, device="cuda")
init_device_mesh("cuda", (2,))
sys.stdout.write(f"{torch.cuda.current_device()} ")
"""


@pytest.mark.corpus
@pytest.mark.parametrize(("words", "devices"), [([], ["0", "1"]), (["used"], ["0", "0"])])
def test_a_mesh_chooses_the_gpu_unless_cuda_was_used_before(command, tmp_path, words, devices):
    (tmp_path / "mesh.py").write_text(MESH)
    line = [command, "exec", "--no-check", "--devices", "virtual", "--nproc", "2", "mesh.py", *words]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert sorted(done.stdout.split()) == devices, done.stdout + done.stderr
