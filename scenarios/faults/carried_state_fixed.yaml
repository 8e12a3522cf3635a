# The state crosses the wrapper with its rows first, and is transposed inside forward.
model:
  kind: language_model
  cell: gru
  state_layout: rows_first
