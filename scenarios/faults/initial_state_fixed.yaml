# The initial state is made on the input's device.
model:
  kind: classifier
  bidirectional: true
  initial_state: device
