// Ranks that make the same draws for different rows.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/loop/rows.h"

namespace dpcheck {

const Code kSameRandomness({.name = "same-randomness", .place = 254, .may_be_intended = true, .text = R"entry(
The ranks make the same random draws for different rows.

With one seed on every rank, each draws the same noise, time steps or masks. A step then has as few independent draws as
one rank makes, where one GPU would make one for each row.

Add the rank to the seed once the model is built. DDP copies rank 0's weights in any case.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 data = torch.randn(4, 8, 3, generator=torch.Generator().manual_seed(1))
-torch.manual_seed(0)
+torch.manual_seed(rank)
 model = nn.parallel.DistributedDataParallel(nn.Linear(3, 3).cuda())
 for batch in data:
     clean = batch.chunk(dist.get_world_size())[rank].cuda()
     noise = torch.randn_like(clean)
     (model(clean + noise) - noise).square().mean().backward()
)entry"});

namespace {

// One for each of the rank's rows. A draw for the rows of all ranks is rightly the same on each, which takes its part.
bool is_for_each_row(const DrawEntry& draw, const RankJournal& journal, int world) {
  int64_t rows = 0;
  bool like_input = false;
  for (const RowsEntry& call : journal.rows) {
    if (call.step != draw.step) continue;
    rows += call.shape.front();
    like_input = like_input || (!draw.shape.empty() && draw.shape.front() == call.shape.front());
  }
  const bool one_by_one = rows > 1 && draw.count >= rows && draw.count % (rows * world) != 0;
  return !draw.shuffles && rows > 0 &&
         ((like_input && (draw.shape.front() > 1 || draw.shape.size() > 1)) || one_by_one);
}

void check_draws(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  if (loop.world() < 2 || ranks[0].rows.empty() || share_of_common_rows(ranks, 0) > 0.5) return;
  std::map<Location, std::set<int64_t>> shared;
  std::vector<DrawEntry> suspects;
  bool any_draws = false;
  for (const DrawEntry& draw : ranks[0].draws) {
    // Without a loader, whole numbers most likely choose the rows, and from a rank's own data that is harmless.
    if (!is_for_each_row(draw, ranks[0], loop.world()) || (!draw.floating && ranks[0].batches.empty())) continue;
    any_draws = true;
    const auto is_same = [&](const DrawEntry& other) {
      return other.site == draw.site && other.step == draw.step && other.digest == draw.digest;
    };
    if (std::ranges::none_of(ranks[1].draws, is_same)) continue;
    if (shared[draw.site].insert(draw.digest).second && shared[draw.site].size() == 2) suspects.push_back(draw);
  }
  for (const DrawEntry& draw : suspects | std::views::take(3)) {
    const std::optional<TrialRun> own = loop.rerun({repair::kOwnDraws, "", draw.site}, draw.step + 1);
    const auto loss_of = [&](const RankJournal& journal) {
      return std::ssize(journal.updates) > draw.step ? journal.updates[draw.step].loss : "";
    };
    if (!own || own->failure)
      loop.skipped(CheckId::draws, "whether the draws that the ranks share reach their loss, since that rerun fails");
    if (!own || own->failure || loss_of(own->journals->at(1)) == loss_of(ranks[1])) continue;
    Finding finding{
        .code = kSameRandomness.name(),
        .message = "every rank makes the same draws here, for its different rows",
        .where = draw.site,
        .evidence = {fmt::format("they are equal on ranks {} and {} in {} steps, and change from step to step",
                                 loop.rank_at(0), loop.rank_at(1), shared[draw.site].size())},
        .fix = fmt::format(
            "add the rank to the seed, as in `torch.manual_seed(seed + {})`, also for `random`, NumPy and generators "
            "of your own",
            loop.seeding_rank()),
        .warning = true,
        .batch = draw.step};
    for (const DrawEntry& other : suspects) {
      if (other.site != draw.site) finding.related.push_back({other.site, "and here"});
    }
    return loop.report(
        CheckId::draws, finding,
        fmt::format("with other draws here, rank {} has another loss, so they reach its inputs or targets",
                    loop.rank_at(1)));
  }
  if (any_draws) loop.held(CheckId::draws, "that no two ranks make the same draws for their inputs or targets");
}

// A worker's seed comes from its rank's generator, so ranks with one seed have workers with one seed.
void check_draws_of_workers(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  for (const EpochEntry& epoch : loop.world() < 2 ? std::vector<EpochEntry>() : training_epochs(ranks[0])) {
    const auto identity = std::ranges::find(ranks[0].identities, epoch.dataset, &IdentityEntry::dataset);
    std::array<std::multiset<int64_t>, 2> states;
    for (size_t rank = 0; rank < states.size(); ++rank) {
      for (const BatchEntry& batch : ranks[rank].batches) {
        const bool reaches_rows = batch.collate_draws || (identity != ranks[0].identities.end() && identity->is_random);
        if (batch.dataset == epoch.dataset && batch.number == epoch.number && reaches_rows)
          states.at(rank).insert(batch.draws.begin(), batch.draws.end());
      }
    }
    if (states[0].empty() || share_of_common_rows(ranks, 0) > 0.5) continue;
    // A generator state that recurs on one rank comes from a seed in the data set itself. One GPU has that too, so it
    // is no finding.
    const auto shared = std::ranges::count_if(
        states[0], [&](int64_t state) { return states[0].count(state) == 1 && states[1].contains(state); });
    if (shared < 2) {
      loop.held(CheckId::draws, "that the ranks' loader workers draw unlike each other");
      continue;
    }
    return loop.report(
        CheckId::draws,
        {.code = kSameRandomness.name(),
         .message = "this loader's workers make the same draws on every rank, for their different rows",
         .where = loader_line(epoch),
         .evidence = {fmt::format(
             "after {} of the first batches, a worker's generator is in the same state on ranks {} and {}", shared,
             loop.rank_at(0), loop.rank_at(1))},
         .fix = fmt::format(
             "add the rank to the seed before the loop, as in `torch.manual_seed(seed + {})`, and to any in "
             "`worker_init_fn`; in Lightning, pass `workers=True` to `seed_everything`",
             loop.seeding_rank()),
         .warning = true});
  }
}

const LoopCheck kDrawCheck(80, check_draws, LoopCheck::Of::pairs_of_data_ranks);
const LoopCheck kWorkerDrawCheck(81, check_draws_of_workers, LoopCheck::Of::pairs_of_data_ranks);

}  // namespace

}  // namespace dpcheck
