# An LSTM language model that carries its state from batch to batch.
model:
  kind: language_model
  cell: lstm
  dropout: 0.2
data:
  batches: 4
