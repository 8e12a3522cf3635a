# The order table numbers sentences inside each document, and forward adds the offsets.
model:
  kind: attention_network
  cell: gru
  order: document
