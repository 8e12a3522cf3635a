// A rank that works on another rank's GPU, outside its model.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

std::optional<std::pair<int, GpuEntry>> find_intruder(const std::vector<RankJournal>& ranks) {
  const auto owns = [&](int rank, int index) {
    const std::vector<RootEntry>& roots = ranks[rank].roots;
    const auto alike = [&](const RankJournal& other) {
      return !other.roots.empty() && other.roots[0].gpus == roots[0].gpus && other.node() == ranks[rank].node();
    };
    const bool has_own = !roots.empty() && std::ranges::count_if(ranks, alike) == 1;
    return has_own ? std::ranges::count(roots[0].gpus, index) > 0
                   : index == rank - (std::ranges::find(ranks, ranks[rank].node(), &RankJournal::node) - ranks.begin());
  };
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    for (const GpuEntry& used : ranks[rank].gpus) {
      for (int other = 0; other < std::ssize(ranks); ++other) {
        const auto is_same = [&](const GpuEntry& theirs) {
          return theirs.index == used.index && theirs.visible == used.visible;
        };
        if (other != rank && ranks[other].node() == ranks[rank].node() && !owns(rank, used.index) &&
            owns(other, used.index) && std::ranges::any_of(ranks[other].gpus, is_same))
          return std::pair(rank, used);
      }
    }
  }
  return std::nullopt;
}

void check_other_gpus(Loop& loop) {
  if (loop.world() < 2) return;
  if (loop.runner.watched().devices == Devices::shared)
    return loop.skipped(CheckId::devices, "whether each rank keeps to its own GPU, since they share one here");
  const auto intruder = find_intruder(loop.ranks());
  if (!intruder) return loop.held(CheckId::devices, "that each rank keeps to its own GPU");
  const auto& [rank, used] = *intruder;
  const char* deed = used.pins ? "pins memory while cuda:{} is its current device" : "puts a tensor on cuda:{}";
  const std::optional<TrialRun> own = loop.rerun(repair::kOwnDevice, std::max(used.step, 0) + 1);
  const bool mended = own && !own->failure && !find_intruder(*own->journals);
  // A failure in a step has experiments that also name the tensor.
  if (!mended && loop.failure() && loop.failure()->step >= 0) return;
  loop.failure_explained = loop.failure_explained || (loop.failure() && loop.failure()->step <= std::max(used.step, 0));
  loop.report(
      CheckId::devices,
      {.code = kTensorOnOtherGpu.name(),
       .message =
           fmt::format("rank {} {}, which is another rank's GPU", rank, fmt::format(fmt::runtime(deed), used.index)),
       .where = used.site,
       .evidence = {"every rank that does so takes memory there, and NCCL refuses or hangs if two ranks communicate "
                    "from one GPU"},
       .fix =
           "call `torch.cuda.set_device(local_rank)` first, give `torch.load` a `map_location`, and name no fixed GPU",
       .replica = rank,
       .batch = used.update},
      mended ? "with its own GPU as the current one, and as `map_location`, each rank keeps to it" : "");
}

const LoopCheck kOtherGpuCheck(30, check_other_gpus);

}  // namespace
}  // namespace dpcheck
