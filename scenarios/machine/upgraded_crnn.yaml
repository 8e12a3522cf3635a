# A sound CRNN, like the one that died after an upgrade of card, CUDA and torch. If it fails on your GPU, the
# libraries are to blame: the finding is `stack-mismatch`, and `dpcheck doctor` lists the versions.
model:
  kind: crnn
  layers: 2
