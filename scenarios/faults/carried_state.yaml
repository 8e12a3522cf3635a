# The state crosses the wrapper as (layers, rows, hidden), so it is cut and joined along its layers.
model:
  kind: language_model
  cell: gru
  state_layout: layers_first
expect: [wrong-split-axis, wrong-gather-axis]
