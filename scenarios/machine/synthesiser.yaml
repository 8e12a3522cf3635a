# A sound sequence-to-sequence model, like the speech synthesiser that died at random after hundreds of steps.
# `dpcheck run --soak 10m` on it tells a faulty GPU, link or host memory from a fault of the model.
model:
  kind: encoder_decoder
  cell: gru
