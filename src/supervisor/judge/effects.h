// What one run of a script has printed and saved.
#pragma once

#include <map>

#include "supervisor/input/rank_journal.h"

namespace dpcheck {

struct Effect {
  std::string value;  // a number as it was written, or a digest
  bool is_number = false;
  bool is_users = true;  // a library's own messages may come and go
  std::string description;
};

// By the file, if any; the line without its numbers; the lines like it before; and the place in the line.
using Effects = std::map<std::tuple<std::string, std::string, int, int>, Effect>;

// `files` has, by the path that the script has written, the file that holds the content.
Effects effects_of(const RankJournal& journal, const std::map<std::string, std::string>& files);

// Those of `before` that `after` lacks, or has with another value.
Effects changed_effects(const Effects& before, const Effects& after);

}  // namespace dpcheck
