"""The steps whose peaks an H100 gave in tables/rnn_memory_*.csv. Run it for the errors of the prediction."""

import csv
import statistics
from pathlib import Path

GIB = 1 << 30


def peak_of_step(row):
    import torch
    from torch import nn

    width, hidden, layers, both_ways, rows, steps, packed = (
        int(row[name]) for name in ("input", "hidden", "layers", "bidirectional", "batch", "steps", "packed")
    )
    place = {"device": "cuda", "dtype": getattr(torch, row["dtype"])}
    torch.cuda.reset_peak_memory_stats()
    rnn = getattr(nn, row["cell"])(width, hidden, layers, batch_first=True, bidirectional=bool(both_ways), **place)

    def encode(frames):
        if not packed:
            return rnn(frames)[0].sum((1, 2))
        lengths = torch.linspace(steps, steps // 4, rows).long()
        return rnn(nn.utils.rnn.pack_padded_sequence(frames, lengths, batch_first=True))[0].data.sum(1)

    encode(torch.zeros(rows, steps, width, **place)).mean().backward()
    return torch.cuda.max_memory_allocated()


def relative_errors(table, above=GIB):
    with Path(__file__).with_name("tables").joinpath(f"rnn_memory_{table}.csv").open() as lines:
        rows = [row for row in csv.DictReader(lines) if int(row["peak_bytes"]) > above]
    return [abs(peak_of_step(row) / int(row["peak_bytes"]) - 1) for row in rows]


if __name__ == "__main__":
    from dpcheck import virtual_gpu
    from dpcheck.virtual_gpu import _library

    virtual_gpu.install(1)
    _library.library().dpcheck_virtual_gpu_set_shapes_only(True)
    for table in ("fitted", "fresh"):
        for above in (GIB, 0):
            errors = relative_errors(table, above)
            print(
                f"{table}, over {above // GIB} GiB: {sum(error <= 0.1 for error in errors)} of {len(errors)} within "
                f"10%, median {statistics.median(errors):.2%}, worst {max(errors):.2%}"
            )
