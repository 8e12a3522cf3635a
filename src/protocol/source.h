// Where a scenario's model comes from, and what a worker reports once it has loaded it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/location.h"

namespace dpcheck {

// The sizes and switches of a YAML scenario, by dotted key: `model.hidden`, `data.lengths`.
struct Setting {
  std::vector<std::string> values;
  int line = 0;
};
using Settings = std::map<std::string, Setting>;

struct Source {
  enum class Kind {
    builtin,
    plugin,
    python,
    pickled,   // live Python objects
    program,   // a C++ program that is started again as its own worker
    captured,  // the calls that a script has made
  };
  Kind kind = Kind::builtin;
  std::string path;   // the file that holds the code
  std::string model;  // which of its models
  Settings settings;
  std::vector<std::string> arguments;
};

// A number for each row that the rows can be sorted by: a length, a label, a count of targets.
struct RowKey {
  std::string name;
  std::vector<int64_t> values;
};

struct BatchSummary {
  int index = 0;
  int rows = 0;  // 0 where the row axis is ambiguous
  int64_t elements = 0;
  int max_length = 0;
  std::vector<RowKey> keys;
  int64_t positions = 1;  // of one row: about how often each weight is used on it
};

// What a scenario says about itself, in its code or in YAML.
struct Declarations {
  std::vector<std::string> strategies;
  std::vector<std::string> accept;
  std::vector<std::string> expect;
  std::optional<int> steps;
  std::optional<bool> hard_splits;
};

struct Description {
  Declarations declared;
  std::vector<BatchSummary> batches;  // the first few, then the largest of those scanned
  int batches_scanned = 0;
  bool has_wrap = false;
  bool has_shard = false;
  bool has_collate = false;
  int64_t batch_axis = 0;
  Location shard_place;
  uint64_t digest = 0;
  std::string torch_version;
  std::vector<std::string> models;            // of a plugin, where none was named; the first is the one described
  bool sees_loss = true;                      // a script's loss lies outside its model, and a stand-in takes its place
  bool is_script = false;                     // each trial is a run of the script, and each batch one of its updates
  std::vector<std::string> hidden_libraries;  // which virtual GPUs cannot run
};

struct Gpu {
  std::string name;
  int64_t memory_bytes = 0;
  bool exclusive = false;  // one process at a time may use it
  std::string id;          // for CUDA_VISIBLE_DEVICES
  std::string problem;     // why it cannot be used
};

}  // namespace dpcheck
