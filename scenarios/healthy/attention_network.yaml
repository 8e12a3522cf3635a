# A hierarchical attention network. Its lengths are sentences in a document.
model:
  kind: attention_network
  cell: lstm
data:
  words: 7
  lengths: {min: 1, max: 5}
