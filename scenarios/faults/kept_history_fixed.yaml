model:
  kind: language_model
  cell: gru
  detach_state: true
