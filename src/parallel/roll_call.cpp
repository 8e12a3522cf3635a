#include "parallel/roll_call.h"

#include <fmt/format.h>

namespace dpcheck {

RollCall::Answer RollCall::announce(const std::string& intent) {
  const std::scoped_lock lock(mutex_);
  if (answer_ != Answer::agreed) return answer_;
  std::vector<std::string> keys;
  keys.reserve(seat_.world);
  for (int rank = 0; rank < seat_.world; ++rank)
    keys.push_back(fmt::format("roll/{}/{}/{}", seat_.serial, round_, rank));
  ++round_;
  store_->set(keys[seat_.rank], intent);
  for (const std::vector<uint8_t>& bytes : store_->multiGet(keys)) {
    const std::string said(bytes.begin(), bytes.end());
    if (said == kFailed) return answer_ = Answer::other_failed;
    if (said != intent) answer_ = Answer::mismatch;
  }
  return answer_;
}

}  // namespace dpcheck
