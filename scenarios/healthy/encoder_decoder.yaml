# An encoder and a decoder with attention.
model:
  kind: encoder_decoder
  cell: gru
  layers: 2
