#include "supervisor/input/capture.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "os/descriptor.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

int small_number(const nlohmann::json& number) {
  if (number.is_number_float()) throw CannotCheck("the journal of the script's calls is damaged: " + number.dump());
  return number;
}

Location site_of(const nlohmann::json& event) {
  const nlohmann::json& site = event.at("site");
  return site.is_null() ? Location() : Location{site.at(0), small_number(site.at(1)), site.at(2)};
}

CapturedModel& model_named(const std::string& id, Capture& capture) {
  const auto found = std::ranges::find(capture.models, id, &CapturedModel::id);
  return found != capture.models.end() ? *found : capture.models.emplace_back(CapturedModel{id});
}

void read_journal(const std::filesystem::path& path, Capture& capture) {
  std::ifstream journal(path);
  int rank = 0;
  Location waiting;
  bool joined = false;  // from then on, the ranks may have made different numbers of updates
  for (std::string line; std::getline(journal, line);) {
    const auto event = nlohmann::json::parse(line, nullptr, false);
    if (event.is_discarded()) break;  // the process was ended in the middle of a line
    const std::string kind = event.at("event");
    if (kind == "call" || kind == "backward" || kind == "collective") waiting = site_of(event);
    joined = joined || kind == "joined";
    if (kind == "done") waiting = {};
    if (kind == "model") {
      CapturedModel& model = model_named(event.at("model"), capture);
      event.at("name").get_to(model.name);
      event.at("wrapper").get_to(model.wrapper);
      event.at("entry").get_to(model.entry);
      model.world = small_number(event.at("world"));
      model.on_gpu = !event.at("device").is_null();
      if (model.error.empty()) event.at("error").get_to(model.error);
      rank = small_number(event.at("rank"));
    } else if (kind == "call") {
      CapturedModel& model = model_named(event.at("model"), capture);
      model.called = true;
      if (!joined && !event.at("weights").is_null()) model.weights[rank].push_back(event.at("weights"));
    } else if (kind == "backward" || kind == "raised") {
      for (const nlohmann::json& id : event.at("models")) {
        CapturedModel& model = model_named(id, capture);
        (kind == "raised" ? model.raised : model.trained) = true;
        if (kind == "backward" && !model.update.known()) model.update = site_of(event);
      }
    } else if (kind == "update") {
      model_named(event.at("model"), capture).update = site_of(event);
    } else if (kind == "failed" && (!capture.failure || event.at("time") < capture.failure->time)) {
      capture.failure = {event.at("model"), event.at("message"),       event.at("traceback"),
                         site_of(event),    event.at("out_of_memory"), event.at("time")};
    } else if (kind == "meeting") {
      capture.meetings.push_back({small_number(event.at("rank")), small_number(event.at("world")), site_of(event)});
    } else if (kind == "met" && !capture.meetings.empty()) {
      capture.meetings.pop_back();
    } else if (kind == "unseen") {
      capture.unseen.insert(event.at("text").get<std::string>());
    }
  }
  if (waiting.known()) capture.waiting.push_back(waiting);
}

}  // namespace

CaptureFolder::CaptureFolder(const Settings& settings) {
  const nlohmann::json json{{"steps", settings.steps},
                            {"seed", settings.seed},
                            {"entry", settings.entry},
                            {"constructors", settings.constructors}};
  std::ofstream file(folder_ / "settings.json");
  file << json.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore) << std::flush;
  if (std::error_code failed; !file || !std::filesystem::create_directory(states(), failed))
    throw CannotCheck("the temporary folder " + path().parent_path().string() + " cannot be written to");
}

Capture CaptureFolder::read() const {
  Capture capture;
  const std::set<std::filesystem::path> files(std::filesystem::directory_iterator(path()), {});
  for (const std::filesystem::path& file : files) {
    try {
      if (file.extension() == ".jsonl") read_journal(file, capture);
    } catch (const nlohmann::json::exception& error) {
      throw CannotCheck(std::string("the journal of the script's calls is damaged: ") + error.what());
    }
  }
  return capture;
}

}  // namespace dpcheck
