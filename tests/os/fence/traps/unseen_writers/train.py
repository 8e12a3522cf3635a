"""Writers that reach the disk past Python's own file functions."""

import os
import sqlite3

import numpy
import torch
from torch import nn
from torch.package import PackageExporter

model = nn.DataParallel(nn.Linear(4, 3).cuda())
with PackageExporter("package.pt") as package:
    package.save_text("about", "name", "untrained")
numpy.memmap("weights.bin", mode="r+")[:] = 0
sqlite3.connect("scores.db", isolation_level=None).execute("create table scores(score)")
os.system("rm old.pt")
for _ in range(10):
    model(torch.randn(8, 4).cuda()).square().mean().backward()
