// A state dict whose keys miss the model by a wrapper's prefix.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kCheckpointMismatch({.name = "checkpoint-mismatch", .place = 259, .text = R"entry(
What is loaded is not what was trained.

A wrapper puts `module.` before every key of its state dict. Loading that into the plain model, or the reverse, fails;
with `strict=False` it loads nothing, and says nothing. The state dict of a sharded model holds only this rank's part of
each weight, so one rank's file is not the model.

Save `model.module.state_dict()`, and load into the plain model. With `strict=False`, look at the keys that
`load_state_dict` returns. Save a sharded model with `torch.distributed.checkpoint`, or gather it first.

@@ exec
 import torch
 from torch import nn

 model = nn.DataParallel(nn.Linear(3, 2).cuda())
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for batch in torch.randn(2, 8, 3):
     optimizer.zero_grad()
     model(batch.cuda()).square().mean().backward()
     optimizer.step()
-torch.save(model.state_dict(), "model.pt")
+torch.save(model.module.state_dict(), "model.pt")
 nn.Linear(3, 2).load_state_dict(torch.load("model.pt"), strict=False)
)entry"});

namespace {

// A script may try the keys as they are first, and then mend them.
const LoadEntry* find_missed_load(const RankJournal& journal) {
  for (auto load = journal.loads.begin(); load != journal.loads.end(); ++load) {
    const auto mends = [&](const LoadEntry& later) {
      return later.module == load->module && later.step == load->step && later.reached >= load->reachable;
    };
    if (load->reached < load->reachable && std::none_of(load, journal.loads.end(), mends)) return &*load;
  }
  return nullptr;
}

void check_loads(Loop& loop) {
  for (const RankJournal& journal : loop.ranks()) {
    const LoadEntry* load = find_missed_load(journal);
    if (load == nullptr) continue;
    Finding finding{
        .code = kCheckpointMismatch.name(),
        .message = fmt::format("this loads {} of the model's {} tensors, since the keys {} `module.`", load->reached,
                               load->tensors, load->has_prefix ? "begin with the wrapper's" : "lack the wrapper's"),
        .where = load->site,
        .fix = "save `model.module.state_dict()`, and load into the model without its wrapper",
        .batch = load->update};
    for (const JournalEntry& save : loop.ranks()[0].saves) {
      if (save.step <= load->step) finding.related = {{save.site, "the last save before it"}};
    }
    const std::optional<TrialRun> matched = loop.rerun(repair::kMatchKeys);
    const bool mended = matched && !matched->failure && !matched->journals->at(journal.rank()).loads.empty() &&
                        find_missed_load(matched->journals->at(journal.rank())) == nullptr;
    loop.failure_explained = loop.failure_explained || (loop.failure() && loop.failure()->where == load->site);
    return loop.report(CheckId::checkpoint_keys, finding,
                       mended ? fmt::format("with the keys mended, it loads {}", load->reachable) : "");
  }
  for (const RankJournal& journal : loop.ranks()) {
    const auto empty = std::ranges::find_if(journal.loads, [&](const LoadEntry& load) {
      const auto mends = [&](const LoadEntry& later) {
        return &later > &load && later.module == load.module && later.update == load.update;
      };
      return load.offered > 0 && load.arrived == 0 && std::ranges::none_of(journal.loads, mends);
    });
    if (empty == journal.loads.end()) continue;
    return loop.report(
        CheckId::checkpoint_keys,
        {.code = kCheckpointMismatch.name(),
         .message = "this load changes nothing in the model",
         .where = empty->site,
         .evidence = {fmt::format(
             "the file that was read before has {} that fit the model but for a wrapper's prefix, and none arrives",
             counted(empty->offered, "tensor"))},
         .fix = "save `model.module.state_dict()`, or take `module.` off the keys before you filter them",
         .batch = empty->update});
  }
  if (!loop.ranks()[0].loads.empty()) loop.held(CheckId::checkpoint_keys, "that each state dict reaches its model");
}

// Files that ranks write over each other count once.
void check_saved_shards(Loop& loop) {
  for (const RankJournal& journal : loop.ranks()) {
    const auto empty = std::ranges::find_if(journal.empty_weights, &EmptyWeightEntry::is_saved);
    if (empty == journal.empty_weights.end()) continue;
    return loop.report(
        CheckId::checkpoint_parts,
        {.code = kCheckpointMismatch.name(),
         .message = fmt::format("this saves an empty tensor for `{}`", empty->name),
         .where = empty->site,
         .evidence = {"ZeRO's third stage has partitioned that weight, and a state dict does not gather it"},
         .fix = "call the engine's `save_checkpoint` on every rank, or its `save_16bit_model` with "
                "`stage3_gather_16bit_weights_on_model_save`",
         .batch = empty->update});
  }
  if (!loop.sharding) return;
  const Sharding& sharding = *loop.sharding;
  const auto is_part = [&](const OwnSaveEntry& save) { return save.elements < sharding.elements; };
  for (int rank = 0; rank < loop.world(); ++rank) {
    for (const OwnSaveEntry& save : loop.ranks()[rank].own_saves) {
      std::map<std::string, int> files;
      for (int other = 0; other < loop.world(); ++other) {
        for (const OwnSaveEntry& also : loop.ranks()[other].own_saves) {
          if (also.update == save.update) files[also.path] = is_part(also) ? sharding.part_of(other) : -1;
        }
      }
      std::set<int> parts;
      for (const auto& [path, part] : files) parts.insert(part);
      if (!is_part(save) || parts.contains(-1) || std::ssize(parts) >= sharding.count_parts()) continue;
      return loop.report(
          CheckId::checkpoint_parts,
          {.code = kCheckpointMismatch.name(),
           .message = fmt::format("this saves only rank {}'s part of the model", rank),
           .where = save.site,
           .evidence = {fmt::format("the model lies in {} different parts, and the files of this step hold {}",
                                    sharding.count_parts(), parts.size())},
           .fix = "save on every rank with `torch.distributed.checkpoint.save`, or first gather the weights on every "
                  "rank, as `get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))` does",
           .batch = save.update});
    }
  }
  if (!loop.ranks()[0].saves.empty())
    loop.held(CheckId::checkpoint_parts, "that no `torch.save` keeps one rank's part as the model");
}

const LoopCheck kLoadCheck(20, check_loads);
const LoopCheck kSavedShardsCheck(21, check_saved_shards);

}  // namespace

}  // namespace dpcheck
