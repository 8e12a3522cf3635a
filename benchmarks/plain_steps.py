"""plain_steps.py FILE [ARGUMENT...]: prints the time of a scenario's or a script's second training step, as JSON."""

import json
import os
import runpy
import sys
import time

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

ends = []


def note_step(*_: object) -> None:
    ends.append(time.perf_counter())
    if len(ends) == 2:
        print("\n" + json.dumps({"seconds": ends[1] - ends[0]}), flush=True)
        os._exit(0)


def train(scenario: dict) -> None:
    model = scenario["model"]()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = next(iter(scenario["batches"]()))
    while True:
        optimizer.zero_grad()
        scenario["step"](model, batch, torch.device("cpu")).backward()
        optimizer.step()


if __name__ == "__main__":
    register_optimizer_step_post_hook(note_step)
    del sys.argv[0]
    train(runpy.run_path(sys.argv[0]))  # a script has ended the process by then
