# A bidirectional GRU with an output for every token.
model:
  kind: tagger
  cell: gru
  layers: 2
data:
  lengths: {distribution: lognormal, min: 2, max: 24}
