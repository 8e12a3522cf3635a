// Whether the ranks' shares make up the dataset, and are shuffled anew in each epoch.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/loop/rows.h"

namespace dpcheck {

const Code kDataCoverage({.name = "data-coverage", .place = 252, .may_be_intended = true, .text = R"entry(
An epoch does not give each row once, or is not shuffled anew.

Ranks that shuffle with seeds of their own before they take their slices overlap, and miss other rows. A
DistributedSampler shuffles by its epoch, so without `set_epoch` every epoch has the same batches in the same order.

Shuffle with one seed on all ranks, change that seed with the epoch, and only then take each rank's slice.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn
 from torch.utils.data import DataLoader, DistributedSampler

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 data = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))
 sampler = DistributedSampler(data)
 model = nn.parallel.DistributedDataParallel(nn.Linear(3, 2).cuda())
 for epoch in range(2):
+    sampler.set_epoch(epoch)
     for batch in DataLoader(data, batch_size=4, sampler=sampler):
         model(batch.cuda()).square().mean().backward()
)entry"});

namespace {

constexpr const char* kOneShuffle =
    "shuffle with one seed on every rank, which changes with the epoch, and then take each rank's slice, as "
    "DistributedSampler does";

int64_t count_distinct(std::vector<int64_t> rows) {
  std::ranges::sort(rows);
  return std::ranges::unique(rows).begin() - rows.begin();
}

void check_reshuffling(Loop& loop, const EpochEntry& epoch) {
  const auto repeats = [&](const RankJournal& journal) -> std::optional<bool> {
    const OrderEntry* first = order_of(journal, epoch.dataset, epoch.number);
    const OrderEntry* second = order_of(journal, epoch.dataset, epoch.number + 1);
    return first != nullptr && second != nullptr ? std::optional(first->indices == second->indices) : std::nullopt;
  };
  const RankJournal& seen = loop.ranks()[0];
  const auto is_second = [&](const EpochEntry& one) {
    return one.dataset == epoch.dataset && one.number == epoch.number + 1;
  };
  if (!repeats(seen) || std::ranges::any_of(seen.evaluating, is_second)) return;
  if (!*repeats(seen)) return loop.held(CheckId::reshuffling, "that the second epoch has another order");
  const auto second = std::ranges::find_if(seen.epochs, is_second);
  const std::optional<TrialRun> told = loop.rerun(repair::kSetEpoch, second->step + 1);
  Finding finding{.code = kDataCoverage.name(),
                  .message = "every epoch has the same batches in the same order",
                  .where = epoch.site,
                  .fix = "call `sampler.set_epoch(epoch)` before each epoch",
                  .warning = true};
  if (epoch.made != epoch.site) finding.related.push_back({epoch.made, "the DataLoader is made here"});
  if (told && repeats(told->journals->front()) == false)
    return loop.report(CheckId::reshuffling, finding, "with `set_epoch` called, the second epoch has another order");
  if (const std::optional<RankJournal> one = loop.on_one_gpu(); one && repeats(*one) == false) {
    finding.evidence.emplace_back("on one GPU, the script shuffles anew");
    finding.fix = kOneShuffle;
    loop.report(CheckId::reshuffling, finding);
  }
}

void check_indices(Loop& loop, const EpochEntry& epoch) {
  RowsSeen seen;
  std::vector<int64_t> all;
  int64_t rows = 0;
  int64_t slack = 0;  // what `drop_last` may leave out
  for (const RankJournal& journal : loop.ranks()) {
    const OrderEntry* order = order_of(journal, epoch.dataset, epoch.number);
    if (order == nullptr || !have_same_dataset(loop.ranks(), epoch.dataset)) return;
    seen.size = order->size;
    seen.by_rank.push_back(order->indices);
    all.insert(all.end(), order->indices.begin(), order->indices.end());
    rows += order->rows;
    slack += order->rows / order->length + 1;
  }
  if (loop.result.rows_seen.by_rank.empty()) loop.result.rows_seen = seen;
  const auto has_repeats = [](const std::vector<int64_t>& rows) {
    return 10 * count_distinct(rows) < 9 * std::ssize(rows);
  };
  // Of a long epoch only the first indices are known, and the rest are taken to be like them.
  const bool is_sample = rows > std::ssize(all);
  const bool overlaps = count_distinct(all) < std::min(std::ssize(all), seen.size);
  const int64_t distinct = count_distinct(all) + rows - std::ssize(all);
  if (is_sample) slack += rows / 100;
  if (std::ranges::any_of(seen.by_rank, has_repeats)) return;  // drawn with replacement
  if (!overlaps && distinct + slack >= seen.size) {
    loop.held(CheckId::coverage,
              fmt::format("that the ranks' shares of an epoch make up its {} rows{}", seen.size,
                          is_sample ? fmt::format(", by their count and their first {} indices", all.size()) : ""));
    return;
  }
  // The sampler may be meant to take a part, or to repeat rows. Then it does so on one GPU too.
  const std::optional<RankJournal> one = loop.on_one_gpu();
  const OrderEntry* alone = one ? order_of(*one, epoch.dataset, epoch.number) : nullptr;
  if (alone == nullptr) {
    loop.skipped(CheckId::coverage,
                 "whether the ranks are meant to cover only a part of the dataset, for want of a run on one GPU");
  } else if (count_distinct(alone->indices) == std::ssize(alone->indices) &&
             alone->rows > distinct + (overlaps ? 0 : slack)) {
    loop.report(CheckId::coverage,
                {.code = kDataCoverage.name(),
                 .message = overlaps ? "the ranks' shares of an epoch overlap, and other rows are left out"
                                     : "the ranks' shares of an epoch leave rows out",
                 .where = loader_line(epoch),
                 .evidence = {fmt::format("the ranks take {} rows, of which {}{} are different; one GPU takes {}", rows,
                                          is_sample ? "at most " : "", distinct, alone->rows)},
                 .fix = kOneShuffle});
  }
}

// Without indices, an epoch lasts until a rank gets one of its own rows again.
struct FirstEpoch {
  int64_t rows = 0;
  int64_t shared = 0;
  int64_t distinct_in_run = 0;
};

FirstEpoch first_epoch_of(const std::vector<RankJournal>& ranks) {
  FirstEpoch epoch;
  std::array<std::set<int64_t>, 2> own;
  std::set<int64_t> all;
  for (const RankJournal& journal : ranks) {
    for (const RowsEntry& call : journal.rows) all.insert(call.digests.begin(), call.digests.end());
  }
  epoch.distinct_in_run = std::ssize(all);
  all.clear();
  const size_t count = std::min<size_t>(ranks.size(), 2);
  for (size_t call = 0; call < std::min(ranks[0].rows.size(), ranks[count - 1].rows.size()); ++call) {
    FirstEpoch longer = epoch;
    for (size_t rank = 0; rank < count; ++rank) {
      for (const int64_t row : ranks[rank].rows[call].digests) {
        if (!own.at(rank).insert(row).second) return epoch;
        ++longer.rows;
        longer.shared += all.insert(row).second ? 0 : 1;
      }
    }
    // Once nearly every row has come, the next epoch may have begun.
    if (10 * (epoch.rows - epoch.shared) >= 9 * epoch.distinct_in_run * static_cast<int64_t>(count) / std::ssize(ranks))
      return epoch;
    epoch = longer;
  }
  return epoch;
}

void check_model_rows(Loop& loop) {
  const FirstEpoch epoch = first_epoch_of(loop.ranks());
  if (epoch.shared < 6 || 2 * epoch.rows < epoch.distinct_in_run * 2 / loop.world()) return;
  const std::optional<RankJournal> one = loop.on_one_gpu();
  if (!one || first_epoch_of({*one}).rows <= epoch.rows - epoch.shared) return;
  const std::vector<DrawEntry>& draws = loop.ranks()[0].draws;
  const auto shuffle =
      std::ranges::find_if(draws, [](const DrawEntry& draw) { return draw.shuffles && draw.step > 0; });
  const std::vector<EpochEntry> epochs = training_epochs(loop.ranks()[0]);
  loop.report(CheckId::coverage,
              {.code = kDataCoverage.name(),
               .message = "the ranks' shares of an epoch overlap, and other rows are left out",
               .where = shuffle != draws.end() ? shuffle->site
                        : epochs.empty()       ? loop.ranks()[0].rows.front().site
                                               : loader_line(epochs.front()),
               .evidence = {fmt::format(
                   "{} of the first {} rows of ranks 0 and {} go to both; one GPU gets {} before any comes again",
                   epoch.shared, epoch.rows, loop.rank_at(1), first_epoch_of({*one}).rows)},
               .fix = kOneShuffle});
}

void check_coverage(Loop& loop) {
  if (loop.world() < 2) return;
  const bool all_alike = std::ranges::count(loop.result.findings, kDuplicateData.name(), &Finding::code) > 0;
  bool known = all_alike;
  for (const EpochEntry& epoch : training_epochs(loop.ranks()[0])) {
    // Where the indices cannot tell, the rows are read by their content later.
    if (!all_alike && trains_on_whole_batches(loop.ranks()[0])) {
      check_indices(loop, epoch);
      known = known || order_of(loop.ranks()[0], epoch.dataset, epoch.number) != nullptr;
    }
    if (std::ranges::count(loop.result.findings, kDataCoverage.name(), &Finding::code) == 0)
      check_reshuffling(loop, epoch);
  }
  if (!known) check_model_rows(loop);
}

const LoopCheck kCoverageCheck(71, check_coverage, LoopCheck::Of::data_ranks);

}  // namespace

}  // namespace dpcheck
