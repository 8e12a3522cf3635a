# Without total_length, each replica pads its output to its own longest sentence.
model:
  kind: tagger
  total_length: false
expect: shard-padded-length
