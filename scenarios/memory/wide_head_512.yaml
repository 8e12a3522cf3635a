# The LSTM with a 300,000-way head at full size. On a card of 11 GiB, 256 rows run and 512 do not.
model: speaker
data:
  batches: 1
  rows: 512
gpu_memory: 11GiB
expect: out-of-memory
