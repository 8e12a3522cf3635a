// A state dict whose keys miss the model by a wrapper's prefix.
#include <fmt/format.h>

#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

const Code kCheckpointMismatch({.name = "checkpoint-mismatch", .place = 259, .text = R"entry(
What is loaded is not what was trained.

A wrapper puts `module.` before every key of its state dict. Loading that into the plain model, or the reverse, fails;
with `strict=False` it loads nothing, and says nothing.

Save `model.module.state_dict()`, and load into the plain model. With `strict=False`, look at the keys that
`load_state_dict` returns.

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
const LoadNote* find_missed_load(const RankNotes& notes) {
  for (auto load = notes.loads.begin(); load != notes.loads.end(); ++load) {
    const auto mends = [&](const LoadNote& later) {
      return later.module == load->module && later.step == load->step && later.reached >= load->reachable;
    };
    if (load->reached < load->reachable && std::none_of(load, notes.loads.end(), mends)) return &*load;
  }
  return nullptr;
}

void check_loads(Loop& loop) {
  for (const RankNotes& notes : loop.ranks()) {
    const LoadNote* load = find_missed_load(notes);
    if (load == nullptr) continue;
    Finding finding{
        .code = kCheckpointMismatch.name(),
        .message = fmt::format("this loads {} of the model's {} tensors, since the keys {} `module.`", load->reached,
                               load->tensors, load->has_prefix ? "begin with the wrapper's" : "lack the wrapper's"),
        .where = load->site,
        .fix = "save `model.module.state_dict()`, and load into the model without its wrapper",
        .batch = std::max(load->step, 0)};
    for (const Note& save : loop.ranks()[0].saves) {
      if (save.step <= load->step) finding.related = {{save.site, "the last save before it"}};
    }
    const std::optional<TrialRun> matched = loop.rerun(repair::kMatchKeys);
    const bool mended = matched && !matched->failure && !matched->notes->at(notes.rank()).loads.empty() &&
                        find_missed_load(matched->notes->at(notes.rank())) == nullptr;
    loop.failure_explained = loop.failure_explained || (loop.failure() && loop.failure()->where == load->site);
    return loop.report(finding, mended ? fmt::format("with the keys mended, it loads {}", load->reachable) : "");
  }
  if (!loop.ranks()[0].loads.empty()) loop.checked("that no `module.` prefix keeps a state dict from its model");
}

const LoopCheck kLoadCheck(20, check_loads);

}  // namespace

}  // namespace dpcheck
