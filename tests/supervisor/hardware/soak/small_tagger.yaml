# Small, so that a few seconds hold many rounds.
model:
  kind: tagger
  cell: rnn
  layers: 1
  hidden: 8
data:
  batches: 2
  lengths: {distribution: uniform, min: 2, max: 5}
