# A GRU over frames of features, with its lengths taken from a file.
model:
  kind: classifier
  cell: gru
  features: 10
data:
  rows: 8
  lengths: {file: lengths.txt}
