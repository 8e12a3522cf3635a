# The state is carried without `detach`, and `retain_graph` silences the error that would say so.
model:
  kind: language_model
  cell: gru
  detach_state: false
expect: memory-growth
