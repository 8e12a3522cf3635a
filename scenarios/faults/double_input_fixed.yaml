# The frames have the dtype of the weights.
model:
  kind: classifier
  features: 6
data:
  dtype: float32
