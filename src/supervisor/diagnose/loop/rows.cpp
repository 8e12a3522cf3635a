#include "supervisor/diagnose/loop/rows.h"

#include <algorithm>

namespace dpcheck {

double share_of_common_rows(const std::vector<RankJournal>& ranks, int lag) {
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

std::vector<EpochEntry> training_epochs(const RankJournal& journal) {
  std::vector<EpochEntry> epochs;
  for (const EpochEntry& epoch : journal.epochs) {
    std::set<int> backwards;
    const auto add = [&](const BatchEntry& batch) {
      if (batch.dataset == epoch.dataset && batch.number == epoch.number) backwards.insert(batch.backwards);
    };
    std::ranges::for_each(journal.batches, add);
    std::ranges::for_each(journal.epoch_ends, add);
    if (backwards.size() > 1 && std::ranges::count(epochs, epoch.dataset, &EpochEntry::dataset) == 0)
      epochs.push_back(epoch);
  }
  return epochs;
}

const OrderEntry* order_of(const RankJournal& journal, int dataset, int number) {
  const auto order = std::ranges::find_if(journal.orders, [&](const OrderEntry& one) {
    return one.dataset == dataset && one.number == number && !one.indices.empty();
  });
  return order == journal.orders.end() ? nullptr : &*order;
}

bool trains_on_whole_batches(const RankJournal& journal) {
  const std::vector<EpochEntry> epochs = training_epochs(journal);
  int64_t given = 0;
  int64_t used = 0;
  for (const BatchEntry& batch : journal.batches) {
    // The last batch may have been read ahead.
    if (batch.backwards + 2 < std::ssize(journal.backwards) &&
        std::ranges::count(epochs, batch.dataset, &EpochEntry::dataset) > 0)
      given += std::ssize(batch.digests);
  }
  for (const RowsEntry& call : journal.rows) used += call.shape.front();
  const auto batches = std::ranges::count_if(journal.batches, [&](const BatchEntry& batch) {
    return std::ranges::count(epochs, batch.dataset, &EpochEntry::dataset) > 0;
  });
  return used > 0 && 10 * used >= 9 * given && 4 * (std::ssize(journal.rows) + 1) >= 3 * batches;
}

bool have_same_dataset(const std::vector<RankJournal>& ranks, int dataset) {
  const auto first = std::ranges::find(ranks[0].identities, dataset, &IdentityEntry::dataset);
  return first != ranks[0].identities.end() && std::ranges::all_of(ranks, [&](const RankJournal& journal) {
           const auto own = std::ranges::find(journal.identities, dataset, &IdentityEntry::dataset);
           return own != journal.identities.end() && own->digest == first->digest;
         });
}

Location loader_line(const EpochEntry& epoch) { return epoch.made.known() ? epoch.made : epoch.site; }

}  // namespace dpcheck
