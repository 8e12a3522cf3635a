# With total_length, every replica pads to the width of the input.
model:
  kind: tagger
  total_length: true
