"""A difference that no experiment on the model explains leads to a short examination of the machine."""

import pytest

SMALL = "model: {kind: tagger, cell: gru, layers: 1, hidden: 8}\ndata: {batches: 1}\n"


@pytest.mark.parametrize("device", [0, 2])
def test_a_faulty_gpu_is_named_and_the_model_is_not_blamed(check_files, device):
    fault = {"DPCHECK_VIRTUAL_FAULT": f"flip:device={device},rate=1"}
    report = check_files({"small.yaml": SMALL}, "--strategy", "dp", gpus=3, env=fault)
    found = [(one["code"], one["replica"], one["file"]) for one in report["small"]["findings"]]
    assert (report.status, found) == (1, [("faulty-device", device, None)]), report
    assert "this check runs no code of yours" in report.stdout


def test_a_faulty_gpu_that_the_run_does_not_use_is_no_finding(check_files):
    report = check_files(
        {"small.yaml": SMALL}, "--strategy", "dp", env={"DPCHECK_VIRTUAL_FAULT": "flip:device=2,rate=1"}
    )
    assert (report.status, report.codes("small")) == (0, []), report
