"""Libraries that do not suit torch, played by stand-ins of a few lines."""

import os
import subprocess
from pathlib import Path

import pytest

OLD_DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 10020; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
"""


def build_library(path, source):
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    return str(path.parent)


def checks_named(report, name):
    return [check for check in report.json["checks"] if check["name"] == name]


@pytest.fixture(scope="module")
def without_gpu(run_dpcheck):
    return run_dpcheck("doctor", env={"CUDA_VISIBLE_DEVICES": ""})


@pytest.fixture(scope="module")
def cudnn(without_gpu):
    version = checks_named(without_gpu, "versions")[0]["facts"]["cuDNN"]
    if version == "none":
        pytest.skip("needs a torch that was built with cuDNN")
    return version


def test_without_a_gpu_it_checks_what_there_is(without_gpu):
    assert without_gpu.status == 0, without_gpu
    assert "% of" in checks_named(without_gpu, "host memory")[0]["detail"]
    for name in ("driver", "GPUs", "pinned memory", "peer copies", "collectives"):
        assert checks_named(without_gpu, name)[0]["status"] == "skipped"
    assert without_gpu.stdout.endswith(" skipped\n")


def test_gpus_that_were_asked_for_must_be_there(run_dpcheck):
    report = run_dpcheck("doctor", "--devices", "real", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (report.status, report["doctor"]["verdict"]) == (3, "inconclusive"), report
    assert "0 usable GPUs" in report.stderr


def test_bad_duration_is_a_wrong_call(run_dpcheck):
    report = run_dpcheck("doctor", "--soak", "long")
    assert report.status == 2
    assert "long" in report.stderr


def test_old_driver_is_a_mismatch(run_dpcheck, tmp_path, cudnn):
    report = run_dpcheck("doctor", env={"LD_LIBRARY_PATH": build_library(tmp_path / "libcuda.so.1", OLD_DRIVER)})
    assert (report.status, report.codes("doctor")) == (1, ["stack-mismatch"]), report
    assert "supports CUDA 10.2" in report.json["findings"][0]["message"]


def test_foreign_cudnn_is_judged_by_its_version_and_by_whether_it_is_loaded(run_dpcheck, tmp_path, cudnn):
    major = cudnn.split(".")[0]
    files = {
        "same": f"libcudnn.so.{cudnn}",
        "older": "libcudnn.so.7.6.5",
        "part": f"libcudnn_adv.so.{major}",
        "preloaded": f"libcudnn.so.{cudnn}",
    }
    folders = [build_library(tmp_path / folder / name, "int unused;") for folder, name in files.items()]
    paths = {"LD_LIBRARY_PATH": os.pathsep.join(folders[:-1]), "LD_PRELOAD": str(Path(folders[-1], files["preloaded"]))}
    report = run_dpcheck("doctor", "--devices", "virtual", "--gpus", 1, env=paths)
    seen = {Path(check["detail"].split()[0]).parent.name: check for check in checks_named(report, "library path")}
    assert {folder: check["status"] for folder, check in seen.items()} == {
        "same": "warning",
        "older": "failed",
        "part": "failed",
        "preloaded": "failed",
    }
    assert "is cuDNN 7.6.5" in seen["older"]["detail"]
    assert (report.status, report.codes("doctor")) == (1, ["stack-mismatch"])


def test_ranks_with_different_versions_are_named(command, mpirun, tmp_path, cudnn):
    newer = int(cudnn.split(".")[0]) * 10000 + 9900
    build_library(tmp_path / "newer.so", f"unsigned long cudnnGetVersion(void) {{ return {newer}; }}")
    doctor = [command, "doctor", "--devices", "virtual", "--gpus", "1"]
    line = [*mpirun(1), *doctor, ":", "-n", "1", "env", f"LD_PRELOAD={tmp_path / 'newer.so'}", *doctor]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "error[stack-mismatch]" in done.stdout
    assert f"(rank 1), and {cudnn} on" in done.stdout


def test_real_gpu_is_clean(run_dpcheck, real_gpu):
    report = run_dpcheck("doctor", "--devices", "shared", "--gpus", 2)
    assert report.status == 0, report
    assert checks_named(report, "NCCL collectives")[0]["status"] == "ok"
