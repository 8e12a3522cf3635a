#include "supervisor/input/capture.h"

#include <algorithm>

#include "supervisor/input/journal.h"

namespace dpcheck {
namespace {

CapturedModel& model_named(const std::string& id, Capture& capture) {
  const auto found = std::ranges::find(capture.models, id, &CapturedModel::id);
  return found != capture.models.end() ? *found : capture.models.emplace_back(CapturedModel{id});
}

void take_event(const nlohmann::json& event, Capture& capture) {
  const std::string kind = event.at("event");
  if (kind == "model") {
    CapturedModel& model = model_named(event.at("model"), capture);
    event.at("name").get_to(model.name);
    event.at("wrapper").get_to(model.wrapper);
    event.at("entry").get_to(model.entry);
    model.on_gpu = !event.at("device").is_null();
    if (model.error.empty()) event.at("error").get_to(model.error);
  } else if (kind == "call") {
    model_named(event.at("model"), capture).called = true;
  } else if (kind == "backward" || kind == "raised") {
    for (const nlohmann::json& id : event.at("models")) {
      CapturedModel& model = model_named(id, capture);
      (kind == "raised" ? model.raised : model.trained) = true;
    }
  } else if (kind == "unseen") {
    capture.unseen.insert(event.at("text").get<std::string>());
  }
}

}  // namespace

Capture read_capture(const std::filesystem::path& folder) {
  Capture capture;
  for (const std::filesystem::path& file :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (file.extension() == ".jsonl")
      read_journal(file, [&](const nlohmann::json& event) { take_event(event, capture); });
  }
  return capture;
}

}  // namespace dpcheck
