"""plain_steps.py SCENARIO: prints the median time of the scenario's own training steps on the CPU, as JSON."""

import json
import runpy
import statistics
import sys
import time

import torch

STEPS = 3  # after one to warm up


def main(path: str) -> None:
    scenario = runpy.run_path(path)
    model = scenario["model"]()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = next(iter(scenario["batches"]()))
    seconds = []
    for _ in range(1 + STEPS):
        began = time.perf_counter()
        optimizer.zero_grad()
        scenario["step"](model, batch, torch.device("cpu")).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"seconds": statistics.median(seconds[1:])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
