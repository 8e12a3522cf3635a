#include "engine/parallel/roll_call.h"

#include <fmt/format.h>

#include <set>

namespace dpcheck {

RollCall::Answer RollCall::announce(const std::string& intent) {
  const std::scoped_lock lock(mutex_);
  if (answer_ != Answer::agreed) return answer_;
  const std::string round = fmt::format("roll/{}/{}/", placement_.serial, round_++);
  // Rank 0 collects every intent and publishes one answer, so the work is linear in the number of ranks.
  if (placement_.rank > 0) {
    store_->set(round + std::to_string(placement_.rank), intent);
    return answer_ = static_cast<Answer>(store_->get(round + "answer").at(0));
  }
  std::vector<std::string> keys;
  for (int rank = 1; rank < placement_.world; ++rank) keys.push_back(round + std::to_string(rank));
  std::set<std::string> said{intent};
  for (const std::vector<uint8_t>& bytes : store_->multiGet(keys)) said.emplace(bytes.begin(), bytes.end());
  answer_ = said.contains(kFailed) ? Answer::other_failed : said.size() > 1 ? Answer::mismatch : Answer::agreed;
  store_->set(round + "answer", std::vector{static_cast<uint8_t>(answer_)});
  return answer_;
}

}  // namespace dpcheck
