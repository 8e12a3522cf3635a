#include "supervisor/input/capture.h"

#include <algorithm>

namespace dpcheck {
namespace {

CapturedModel& model_named(const std::string& id, Capture& capture) {
  const auto found = std::ranges::find(capture.models, id, &CapturedModel::id);
  CapturedModel& model = found != capture.models.end() ? *found : capture.models.emplace_back();
  model.id = id;
  return model;
}

}  // namespace

Capture read_capture(const std::filesystem::path& folder) {
  Capture capture;
  for (const auto& file : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (file.extension() != ".jsonl") continue;
    const RankJournal journal = read_journal(file);
    for (ModelEntry entry : journal.models) {
      ModelEntry& known = model_named(entry.id, capture);
      if (!known.error.empty()) entry.error = known.error;
      known = entry;
    }
    for (const ModelUseEntry& use : journal.model_uses) {
      for (const std::string& id : use.ids) {
        CapturedModel& model = model_named(id, capture);
        model.called = model.called || use.called;
        model.trained = model.trained || use.trained;
        model.raised = model.raised || use.raised;
      }
    }
    for (const TextEntry& entry : journal.uncopied) capture.unseen.insert(entry.text);
  }
  return capture;
}

}  // namespace dpcheck
