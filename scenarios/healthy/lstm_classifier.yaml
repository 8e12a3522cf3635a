# A stacked, bidirectional LSTM with dropout, classifying by its last state.
model:
  kind: classifier
  cell: lstm
  layers: 2
  bidirectional: true
  dropout: 0.3
data:
  lengths: {distribution: uniform, min: 2, max: 12}
