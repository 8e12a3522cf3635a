#include "supervisor/diagnose/loop/rows.h"

#include <algorithm>

namespace dpcheck {

double share_of_common_rows(const std::vector<RankNotes>& ranks, int lag) {
  int64_t common = 0;
  int64_t all = 0;
  for (int call = std::max(0, -lag); call < std::ssize(ranks[0].rows) && call + lag < std::ssize(ranks[1].rows);
       ++call) {
    const std::vector<int64_t>& theirs = ranks[1].rows[call + lag].digests;
    const std::set<int64_t> known(theirs.begin(), theirs.end());
    all += std::ssize(ranks[0].rows[call].digests);
    common += std::ranges::count_if(ranks[0].rows[call].digests, [&](int64_t row) { return known.contains(row); });
  }
  return all == 0 ? 0 : static_cast<double>(common) / static_cast<double>(all);
}

std::vector<PassNote> training_passes(const RankNotes& notes) {
  std::vector<PassNote> passes;
  for (const PassNote& pass : notes.passes) {
    std::set<int> backwards;
    const auto add = [&](const BatchNote& batch) {
      if (batch.dataset == pass.dataset && batch.number == pass.number) backwards.insert(batch.backwards);
    };
    std::ranges::for_each(notes.batches, add);
    std::ranges::for_each(notes.pass_ends, add);
    if (backwards.size() > 1 && std::ranges::count(passes, pass.dataset, &PassNote::dataset) == 0)
      passes.push_back(pass);
  }
  return passes;
}

const OrderNote* order_of(const RankNotes& notes, int dataset, int number) {
  const auto order = std::ranges::find_if(notes.orders, [&](const OrderNote& one) {
    return one.dataset == dataset && one.number == number && !one.indices.empty();
  });
  return order == notes.orders.end() ? nullptr : &*order;
}

bool trains_on_whole_batches(const RankNotes& notes) {
  const std::vector<PassNote> passes = training_passes(notes);
  int64_t given = 0;
  int64_t used = 0;
  for (const BatchNote& batch : notes.batches) {
    // The last batch may have been read ahead.
    if (batch.backwards + 2 < std::ssize(notes.backwards) &&
        std::ranges::count(passes, batch.dataset, &PassNote::dataset) > 0)
      given += std::ssize(batch.digests);
  }
  for (const RowsNote& call : notes.rows) used += call.shape.front();
  const auto batches = std::ranges::count_if(notes.batches, [&](const BatchNote& batch) {
    return std::ranges::count(passes, batch.dataset, &PassNote::dataset) > 0;
  });
  return used > 0 && 10 * used >= 9 * given && 4 * (std::ssize(notes.rows) + 1) >= 3 * batches;
}

bool have_same_dataset(const std::vector<RankNotes>& ranks, int dataset) {
  const auto first = std::ranges::find(ranks[0].identities, dataset, &IdentityNote::dataset);
  return first != ranks[0].identities.end() && std::ranges::all_of(ranks, [&](const RankNotes& notes) {
           const auto own = std::ranges::find(notes.identities, dataset, &IdentityNote::dataset);
           return own != notes.identities.end() && own->digest == first->digest;
         });
}

Location loader_line(const PassNote& pass) { return pass.made.known() ? pass.made : pass.site; }

}  // namespace dpcheck
