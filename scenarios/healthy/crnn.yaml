# A convolution, a BiLSTM and CTC, as in text recognition.
model:
  kind: crnn
data:
  lengths: {distribution: normal, min: 6, max: 18}
