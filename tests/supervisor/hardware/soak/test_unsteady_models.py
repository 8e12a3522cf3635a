"""Models that could be mistaken for a broken machine."""

import pytest

SCENARIO = """
import random, torch
strategies = "dp"
chance = random.SystemRandom()
class Net(torch.nn.Linear):
    def forward(self, x):
        {forward}
def model():
    net = Net(16, 2)
    net.seed = torch.initial_seed()
    return net
def batches():
    return [torch.randn(8, 16)]
def step(model, batch, device):
    return model(batch.to({device})).square().mean()
"""
FORWARDS = {
    "sums_in_any_order": "at = chance.sample(range(16), 16); return x[:, at] @ self.weight[:, at].T + self.bias",
    "wrong_with_other_weights": "return super().forward(x - x.mean(0) if self.seed > 0 else x)",
    "wrong_by_chance": "return super().forward(x) * (2 if chance.random() < 0.1 else 1)",
}


@pytest.fixture(scope="module")
def report(check_files):
    files = {f"{name}.py": SCENARIO.format(forward=body, device="device") for name, body in FORWARDS.items()}
    files["names_its_gpu.py"] = SCENARIO.format(forward="return super().forward(x)", device="'cuda:0'")
    return check_files(files, "--soak=4s")


@pytest.mark.parametrize("name", ["sums_in_any_order", "names_its_gpu"])
def test_a_sound_model_raises_no_alarm(report, name):
    assert report[name]["passed"], report[name]["text"]
    assert "without an error" in report[name]["text"]


def test_an_error_that_needs_other_weights_gets_the_models_code(report):
    assert report.codes("wrong_with_other_weights") == ["rows-interact"], report
    assert "the weights of seed 1" in report["wrong_with_other_weights"]["text"]


def test_a_model_that_varies_on_the_cpu_too_convicts_no_hardware(report):
    codes = report.codes("wrong_by_chance")
    assert "unexplained" in codes, report
    assert not [code for code in codes if code.startswith("faulty")], report
