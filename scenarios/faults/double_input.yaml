# The frames are float64, as NumPy makes them, and the weights are float32.
model:
  kind: classifier
  features: 6
data:
  dtype: float64
expect: dtype-mismatch
