# Back-propagation through 4,000 steps, on what another job has left of a card.
model:
  kind: language_model
  hidden: 512
data:
  batches: 1
  rows: 32
  lengths: [4000]
gpu_memory: 2GiB
expect: out-of-memory
