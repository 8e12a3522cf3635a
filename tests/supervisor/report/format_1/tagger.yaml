model:
  kind: tagger
  total_length: false
