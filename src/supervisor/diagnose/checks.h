// What was checked of a script, as values. The report's sentences and its verdict are made from these.
#pragma once

#include <string>
#include <vector>

namespace dpcheck {

enum class CheckId {
  run,
  collectives,
  branches,
  devices,
  file_order,
  checkpoint_keys,
  checkpoint_parts,
  buffer_order,
  equal_weights,
  frozen_weights,
  optimizer_parameters,
  schedule,
  distinct_rows,
  coverage,
  rows,
  reshuffling,
  draws,
  updates,
  clipping,
  steps,
  late_updates,
  metrics,
  outputs,
  restart,
  memory,
  soak,
  hard_splits,
};

struct Claim {
  // Of several outcomes of one check, the latest in this order counts.
  enum class Status { not_applicable, held, skipped, failed };
  std::string name;
  Status status = Status::not_applicable;
  std::string text;  // the scope, or the reason why it was skipped
};

class Checks {
 public:
  Checks();

  // `scope` follows "checked: ", and `reason` follows "not checked: ".
  void held(CheckId id, const std::string& scope) { set(id, Claim::Status::held, scope); }
  void skipped(CheckId id, const std::string& reason) { set(id, Claim::Status::skipped, reason); }
  void failed(CheckId id, const std::string& what) { set(id, Claim::Status::failed, what); }

  // For all that have no outcome yet.
  void skip_the_rest(const std::string& reason);

  const Claim& operator[](CheckId id) const { return all_.at(static_cast<size_t>(id)); }
  const std::vector<Claim>& all() const { return all_; }
  std::vector<std::string> texts(Claim::Status status) const;

 private:
  void set(CheckId id, Claim::Status status, const std::string& text);

  std::vector<Claim> all_;
};

// A check that does not apply is "skipped" too.
std::string to_string(Claim::Status status);

}  // namespace dpcheck
