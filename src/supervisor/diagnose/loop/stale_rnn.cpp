// FSDP2 gathers a layer's weights into one buffer, again and again. At a recurrent layer's first call, cuDNN's
// `flatten_parameters` moves them out of it, and the layer never sees an update. Virtual GPUs do not flatten.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

constexpr const char* kKeepGatheredWeights =
    "set the layer's `flatten_parameters = lambda: None` before its first call";

bool has_new_shards(const RankNotes& notes, const std::string& layer, int from, int to) {
  const std::vector<std::string>& names = notes.pieces.front().names;
  for (size_t piece = 0; piece < names.size(); ++piece) {
    if ((layer.empty() || names[piece].starts_with(layer + ".")) &&
        notes.updates.at(from).pieces.at(piece) != notes.updates.at(to).pieces.at(piece))
      return true;
  }
  return false;
}

void check_gathered_rnns(Loop& loop) {
  const RankNotes& notes = loop.ranks()[0];
  std::map<std::string, std::vector<GatheredRnnNote>> layers;
  for (const GatheredRnnNote& call : notes.gathered_rnns) {
    if (call.step >= 0 && call.step < std::ssize(notes.updates)) layers[call.name].push_back(call);
  }
  for (const auto& [name, calls] : layers) {
    const GatheredRnnNote& first = calls.front();
    const std::string layer = name.empty() ? "the model" : "`" + name + "`";
    if (first.moved && calls.back().weights == first.weights &&
        has_new_shards(notes, name, first.step, calls.back().step)) {
      loop.report(
          {.code = kUpdateMismatch.name(),
           .message = fmt::format("{} goes on computing with its first weights, whatever the optimiser does", layer),
           .where = first.site,
           .subject = name,
           .evidence = {"at its first call, `flatten_parameters` moves them out of the buffer that FSDP2 fills",
                        fmt::format("after update {} its shards have changed, and they have not", calls.back().step)},
           .fix = kKeepGatheredWeights});
    } else if (first.flattens && !is_real(loop.runner.watched().devices)) {
      loop.not_checked(
          fmt::format("whether {} gets its updates on a card, where cuDNN cuts it off from FSDP2 in torch 2.11; {}",
                      layer, kKeepGatheredWeights));
    }
  }
}

const LoopCheck kGatheredRnnCheck(52, check_gathered_rnns);

}  // namespace
}  // namespace dpcheck
