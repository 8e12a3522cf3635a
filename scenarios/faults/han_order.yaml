# The order table numbers sentences through the whole batch, so the second replica indexes past its own.
model:
  kind: attention_network
  cell: gru
  order: batch
expect: index-out-of-shard
