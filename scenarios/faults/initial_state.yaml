# The BiLSTM's initial state is made on the CPU, wherever the model is.
model:
  kind: classifier
  bidirectional: true
  initial_state: cpu
expect: tensor-left-on-cpu
