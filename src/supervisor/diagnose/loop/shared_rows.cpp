// Ranks that train on the same rows, in the same step or not.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int kFewestRepeats = 6;  // calls
constexpr double kNearlyAll = 0.9;
constexpr double kLeastParts = 1.6;  // two, with room for padding

// Ranks may share their inputs, such as a whole graph, and take the loss on different rows of the output.
bool have_same_loss(const Loop& loop) {
  const auto alike = [](const std::vector<RankJournal>& ranks) {
    return ranks.size() > 1 && common_updates(ranks) > 0 && ranks[0].updates[0].loss == ranks[1].updates[0].loss;
  };
  if (alike(loop.ranks())) return true;
  Trial without_dropout = with_steps(loop.runner.watched(), 1);
  without_dropout.probes.clear();
  try {
    return alike(*loop.in_view(loop.runner.run(without_dropout).journals));
  } catch (const CannotCheck&) {
    return false;
  }
}

std::vector<int64_t> rows_of_epoch(const std::vector<RankJournal>& ranks, int rank, const EpochEntry& epoch) {
  const OrderEntry* order = order_of(ranks[rank], epoch.dataset, epoch.number);
  if (order != nullptr && have_same_dataset(ranks, epoch.dataset)) return order->indices;
  std::vector<int64_t> rows;
  for (const BatchEntry& batch : ranks[rank].batches) {
    if (order == nullptr && batch.dataset == epoch.dataset && batch.number == epoch.number)
      rows.insert(rows.end(), batch.digests.begin(), batch.digests.end());
  }
  return rows;
}

// As with repeated augmentation, where each copy of a row is changed in its own way.
bool one_gpu_repeats_rows(const Loop& loop, const OrderEntry& order) {
  const std::optional<RankJournal> one = loop.on_one_gpu();
  const OrderEntry* alone = one ? order_of(*one, order.dataset, order.number) : nullptr;
  if (alone == nullptr) return false;
  const auto rows = std::min(std::ssize(alone->indices), 2 * order.rows / std::max<int64_t>(order.length, 1));
  return rows >= 4 && 10 * std::ssize(std::set(alone->indices.begin(), alone->indices.begin() + rows)) <= 6 * rows;
}

// As in context parallelism, where all read one batch, and each gives its model a stretch of every row.
bool take_parts_of_batches(const Loop& loop, const OrderEntry& order) {
  const std::optional<RankJournal> one = loop.on_one_gpu();
  const OrderEntry* alone = one ? order_of(*one, order.dataset, order.number) : nullptr;
  if (alone == nullptr || alone->length != order.length || one->rows.empty()) return false;
  const auto mean_size = [](const std::vector<RowsEntry>& calls) {
    double values = 0;
    for (const RowsEntry& call : calls)
      values += std::reduce(call.shape.begin(), call.shape.end(), 1.0, std::multiplies());
    return values / static_cast<double>(calls.size());
  };
  return mean_size(one->rows) > kLeastParts * mean_size(loop.ranks()[0].rows);
}

// In any order.
bool report_same_epoch(Loop& loop, bool in_same_step) {
  for (const EpochEntry& epoch :
       trains_on_whole_batches(loop.ranks()[0]) ? training_epochs(loop.ranks()[0]) : std::vector<EpochEntry>()) {
    const std::vector<int64_t> ours = rows_of_epoch(loop.ranks(), 0, epoch);
    const std::vector<int64_t> theirs = rows_of_epoch(loop.ranks(), 1, epoch);
    const std::set<int64_t> distinct(ours.begin(), ours.end());
    const std::set<int64_t> known(theirs.begin(), theirs.end());
    const auto common = std::ranges::count_if(distinct, [&](int64_t row) { return known.contains(row); });
    // Rows that are drawn with replacement, or of few kinds, meet by chance.
    if (common < 4 || (static_cast<double>(common) < kNearlyAll * static_cast<double>(ours.size()) && ours != theirs))
      continue;
    // Each rank may take its own columns or views of a batch that all have read.
    if (ours == theirs && !in_same_step && !have_same_loss(loop) &&
        order_of(loop.ranks()[0], epoch.dataset, epoch.number) == nullptr)
      continue;
    const OrderEntry* order = order_of(loop.ranks()[0], epoch.dataset, epoch.number);
    const bool has_sampler = order != nullptr;
    if (has_sampler && !in_same_step && one_gpu_repeats_rows(loop, *order)) continue;
    if (has_sampler && !in_same_step && ours == theirs && take_parts_of_batches(loop, *order)) continue;
    const std::optional<TrialRun> dealt =
        has_sampler ? loop.rerun(repair::kDisjointRows, epoch.step + 3) : std::nullopt;
    Finding finding{.code = kDuplicateData.name(),
                    .message = fmt::format("ranks {} and {} train on the same rows, so the second GPU adds nothing",
                                           loop.rank_at(0), loop.rank_at(1)),
                    .where = loader_line(epoch),
                    .evidence = {fmt::format("in the first epoch, {} of rank {}'s {} rows are also rank {}'s", common,
                                             loop.rank_at(0), distinct.size(), loop.rank_at(1))},
                    .fix = has_sampler
                               ? "give the DataLoader a `DistributedSampler`, and call its `set_epoch` in each epoch"
                               : "let `__iter__` yield only this rank's share, as in `itertools.islice(rows, rank, "
                                 "None, world_size)`"};
    if (epoch.sampler_made.known()) {
      finding.where = epoch.sampler_made;
      finding.fix = "give the sampler the number of data-parallel ranks, and this rank's number among them";
    }
    if (epoch.site != finding.where) finding.related.push_back({epoch.site, "it is read here"});
    const bool mended = dealt && !dealt->failure && !dealt->journals->front().rows.empty() &&
                        share_of_common_rows(*dealt->journals, 0) < 0.5;
    loop.report(CheckId::distinct_rows, finding,
                mended ? "with the indices dealt out by rank, the ranks' models get different rows" : "");
    return true;
  }
  return false;
}

// Known only from what the model gets. A line that draws for every step is where the rows are chosen.
void report_same_calls(Loop& loop, int lag) {
  const RankJournal& first = loop.ranks()[0];
  const auto draw = std::ranges::find_if(first.draws, [](const DrawEntry& one) { return one.step > 0; });
  const std::vector<EpochEntry> epochs = training_epochs(first);
  const bool is_drawn = epochs.empty() && draw != first.draws.end();
  const std::optional<TrialRun> own =
      is_drawn ? loop.rerun({repair::kOwnDraws, "", draw->site}, std::abs(lag) + kFewestRepeats) : std::nullopt;
  const bool mended = own && !own->failure && share_of_common_rows(*own->journals, lag) < 0.5;
  const std::string own_seeds =
      fmt::format("add the rank to the seed, as in `torch.manual_seed(seed + {})`{}", loop.seeding_rank(),
                  lag == 0 ? "" : "; if you seed in every step, let the seed grow by the number of ranks");
  loop.report(CheckId::distinct_rows,
              {.code = kDuplicateData.name(),
               .message = fmt::format("ranks {} and {} train on the same rows{}, so the second GPU adds nothing",
                                      loop.rank_at(0), loop.rank_at(1),
                                      lag == 0 ? "" : fmt::format(", {} apart", counted(std::abs(lag), "step"))),
               .where = mended           ? draw->site
                        : epochs.empty() ? first.rows.front().site
                                         : loader_line(epochs.front()),
               .fix = mended ? own_seeds : "give each rank rows of its own, as DistributedSampler does"},
              mended ? "with draws of its own here, each rank gets other rows" : "");
}

// How many calls later rank 1 first gets a batch of rank 0's, if it gets most of them, and always later or always
// earlier. Batches that come round again, or that the ranks swap from epoch to epoch, are no fault.
std::optional<int> find_lag(const std::vector<RankJournal>& ranks) {
  std::map<std::vector<int64_t>, int> calls;
  for (const RowsEntry& call : ranks[0].rows) calls.emplace(call.digests, calls.size());
  if (calls.size() < ranks[0].rows.size()) return std::nullopt;
  std::vector<int> lags;
  for (int call = 0; call < std::ssize(ranks[1].rows); ++call) {
    if (const auto same = calls.find(ranks[1].rows[call].digests); same != calls.end())
      lags.push_back(call - same->second);
  }
  const auto alike = std::ranges::count_if(lags, [&](int lag) { return lag * lags.front() >= 0; });
  return alike >= kFewestRepeats && 3 * alike >= 2 * std::ssize(calls) ? std::optional(lags.front()) : std::nullopt;
}

void check_shared_rows(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  if (loop.world() < 2 || ranks[0].backwards.empty()) return;
  if (ranks[0].rows.empty() || ranks[1].rows.empty())
    return loop.skipped(CheckId::distinct_rows,
                        "whether the ranks train on different rows, since no layer takes them as they are");
  const bool in_same_step = share_of_common_rows(ranks, 0) > kNearlyAll;
  // Its rows may be what a frozen model has made of a long epoch, in which one row stood for most.
  if (in_same_step && std::ranges::count(ranks[0].filled, 0, &JournalEntry::update) > 0)
    return static_cast<void>(report_same_epoch(loop, true));
  if (in_same_step && !have_same_loss(loop))
    return loop.held(CheckId::distinct_rows, "that the ranks, which share their inputs, have losses of their own");
  if (report_same_epoch(loop, in_same_step)) return;
  if (in_same_step) return report_same_calls(loop, 0);
  if (const std::optional<int> lag = find_lag(ranks)) return report_same_calls(loop, *lag);
  loop.held(CheckId::distinct_rows, "that no two ranks train on the same rows");
}

const LoopCheck kSharedRowsCheck(70, check_shared_rows, LoopCheck::Of::pairs_of_data_ranks);

}  // namespace
}  // namespace dpcheck
