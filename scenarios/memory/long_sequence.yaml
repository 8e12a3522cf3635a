# A GRU that always dies at step 32, where one sequence has 24,000 tokens. Only the first 8 steps are computed.
model:
  kind: classifier
  cell: gru
  hidden: 512
  layers: 3
data:
  rows: 4
  lengths: {file: lengths.txt}
gpu_memory: 1GiB
expect: out-of-memory
