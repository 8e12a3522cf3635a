# A plain RNN of three layers, on rows that do not divide evenly among the GPUs.
model:
  kind: classifier
  cell: rnn
  layers: 3
data:
  rows: 10
  lengths: [9, 1, 4, 7, 2, 12, 3, 5, 8, 6]
