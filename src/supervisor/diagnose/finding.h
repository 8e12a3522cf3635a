#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/trial.h"

namespace dpcheck {

struct Related {
  Location where;
  std::string note;
};

// How a batch was cut. Rows are counted through the shards, in order.
struct BatchCut {
  std::vector<int64_t> shard_rows;
  std::string measure;           // the user's name for the lengths
  std::vector<int64_t> lengths;  // of each row, where they are known
  std::vector<int> kept;         // the rows that shrinking kept, if it dropped any
};

// Whole lines of a file, and what takes their place.
struct Replacement {
  std::string file;
  int first = 0;
  int count = 0;
  std::string text;
};

struct Patch {
  std::string diff;
  std::vector<Replacement> replacements;
};

struct Finding {
  std::string code;
  std::string message;
  Location where;
  std::string subject;
  std::vector<std::string> evidence;
  std::string fix;
  std::string repair;  // what was changed to confirm it: "`order` rebased to its shard"
  std::vector<Related> related;
  std::vector<std::string> modules;  // all that it concerns, the first one first
  int replica = -1;
  std::string traceback;
  bool warning = false;                               // a true difference that is common practice, and still trains
  std::vector<std::vector<std::string>> collectives;  // each rank's last few, up to the one where they part

  // Filled in by the investigation.
  Trial trial;  // that shows it
  int batch = 0;
  std::string derived;
  std::optional<int> behind;
  bool raised = false;
  bool confirmed = false;
  bool accepted = false;
  bool of_stand_in = false;  // it concerns the loss that stands in for a script's own, and is not reported
  std::string accept_line;
  bool of_script = false;
  std::string model;  // of a script's, if the replay of its calls shows it

  // Filled in by shrinking and saving.
  std::vector<BatchRecipe> smallest;
  std::string shrunk_to;
  std::string bundle;
  BatchCut cut;

  // Filled in by the search for a patch.
  Patch patch;                // proved; the same for all of a scenario's findings
  bool has_proposal = false;  // that was not tried

  // `shown` is what a rerun without the cause has shown.
  void confirm(const std::string& shown);
  // Whether the user accepts it, and else how they could.
  void weigh(const std::vector<std::string>& accept);
  bool is_same_fault(const Finding& other) const;
};

}  // namespace dpcheck
