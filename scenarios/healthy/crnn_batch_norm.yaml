# BatchNorm normalises each shard by itself. That is intended here, and everything else is still checked.
model:
  kind: crnn
  cell: gru
  norm: batch
accept: rows-interact:norm
