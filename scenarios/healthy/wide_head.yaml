# The LSTM with a 300,000-way head, made thin enough to run in seconds. Without the sizes below, `speaker` is
# LSTM(80, 512, 3 layers), Linear(512, 256) and Linear(256, 300000), on 256 rows of 800 frames.
model:
  kind: speaker
  features: 8
  hidden: 16
  projection: 4
  classes: 300_000
data:
  batches: 2
  rows: 4
  lengths: [20]
hard_splits: false
