// How often identical runs went wrong in each part of the machine, and which part that convicts.
#pragma once

#include <optional>
#include <vector>

#include "supervisor/diagnose/finding.h"

namespace dpcheck {

struct Tally {
  enum class Site {
    cpu,    // no GPU: what goes wrong here is the model's
    alone,  // one GPU, and the way to it through the host
    pair,   // two GPUs, and the link between them
    twins,  // the pair's two shards on one GPU: all of its threads or ranks, and no link
  };
  Site site = Site::cpu;
  std::vector<int> cards;
  int runs = 0;
  int wrong = 0;
};

int wrong_at(const std::vector<Tally>& tallies, Tally::Site site);

// Empty while chance could explain the counts, and where they point to the model.
std::optional<Finding> convict(const std::vector<Tally>& tallies);

// "wrong runs on each GPU alone: cuda:0 0 of 40, cuda:1 9 of 40"
std::vector<std::string> describe_tallies(const std::vector<Tally>& tallies);

Finding faulty_device(int card, const std::string& how);

}  // namespace dpcheck
