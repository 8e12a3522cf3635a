#include <fmt/format.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>
#include <utility>

#include "protocol/request.h"
#include "protocol/spelling.h"
#include "supervisor/input/codes.h"
#include "supervisor/input/lengths_file.h"
#include "supervisor/input/options.h"
#include "supervisor/input/scenario.h"
#include "supervisor/input/text_file.h"

namespace dpcheck {
namespace {

constexpr size_t kMostYamlBytes = size_t{4} << 20U;
constexpr int kMostDepth = 8;
// With aliases expanded:
constexpr int kMostValues = 1'000'000;
constexpr size_t kMostExpandedBytes = size_t{16} << 20U;

[[noreturn]] void refuse(int line, const std::string& why) { throw BadScenario(fmt::format("line {}: {}", line, why)); }

// At a stray comma, YAML::LoadAll finds empty documents without end. This reads ahead of it, and keeps nothing.
class StallGuard : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(start_, mark.pos) == mark.pos) refuse(mark.line + 1, "a `,` or another sign is out of place");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t, const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int start_ = -1;
};

// Turns nested mappings into dotted keys.
class Flattener {
 public:
  void add(const YAML::Node& mapping, const std::string& prefix, int depth, bool merged = false) {
    std::set<std::string> seen;
    for (const auto& entry : mapping) {
      const int line = entry.first.Mark().line + 1;
      if (!entry.first.IsScalar()) refuse(line, "a key must be a word");
      if (depth > kMostDepth) refuse(line, fmt::format("nested more than {} deep", kMostDepth));
      count(line, prefix.size() + entry.first.Scalar().size() + entry.second.Scalar().size());
      const std::string name = lower_case(entry.first.Scalar());
      if (!seen.insert(name).second) refuse(line, fmt::format("`{}{}` is given twice", prefix, name));
      if (entry.second.IsMap()) {
        add(entry.second, name == "<<" ? prefix : prefix + name + ".", depth + 1, merged || name == "<<");
      } else if (!merged || !settings.contains(prefix + name)) {  // a mapping's own keys win over `<<`
        settings[prefix + name] = {values_of(entry.second, prefix + name, line), line};
      }
    }
  }

  Settings settings;

 private:
  void count(int line, size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMostExpandedBytes)
      refuse(line, fmt::format("more than {} MiB once aliases are expanded", kMostExpandedBytes >> 20U));
    if (++values_ > kMostValues) refuse(line, fmt::format("more than {} values", kMostValues));
  }

  std::vector<std::string> values_of(const YAML::Node& node, const std::string& key, int line) {
    if (node.IsNull()) refuse(line, fmt::format("`{}` has no value", key));
    if (node.IsScalar()) return {node.Scalar()};
    std::vector<std::string> values;
    for (const YAML::Node& item : node) {
      count(line, item.Scalar().size());
      if (!item.IsScalar()) refuse(item.Mark().line + 1, fmt::format("`{}` must be a list of plain values", key));
      values.push_back(item.Scalar());
    }
    return values;
  }

  int values_ = 0;
  size_t bytes_ = 0;
};

// The parser's own words do not name what cannot be seen.
std::string unseen_cause(const std::string& text) {
  if (text.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  return text.find("\xC2\xA0") != std::string::npos ? "; the file has no-break spaces in place of plain ones" : "";
}

Settings parse(const std::string& text) {
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (StallGuard guard; parser.HandleNextDocument(guard);) continue;
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.empty()) throw BadScenario("the file is empty");
    if (documents.size() > 1) refuse(documents[1].Mark().line + 1, "a file holds one scenario");
    if (!documents[0].IsMap()) refuse(documents[0].Mark().line + 1, "a scenario is a mapping with `model` and `data`");
    Flattener flattener;
    flattener.add(documents[0], "", 0);
    return flattener.settings;
  } catch (const YAML::DeepRecursion& error) {
    refuse(error.mark.line + 1, fmt::format("nested more than {} deep", kMostDepth));
  } catch (const YAML::Exception& error) {
    refuse(error.mark.line + 1, error.msg + unseen_cause(text));
  }
}

const std::string& only_value(const std::string& key, const Setting& setting) {
  if (setting.values.size() != 1) throw BadScenario(fmt::format("`{}` takes one value", key));
  return setting.values.front();
}

// Returns false for what belongs to the model.
bool take(ScenarioFile& scenario, const std::string& key, const Setting& setting) {
  Declarations& declared = scenario.declared;
  const auto beside_file = [&] {
    return std::filesystem::path(scenario.source.path).parent_path() / only_value(key, setting);
  };
  if (key == "name") {
    scenario.name = only_value(key, setting);
  } else if (key == "strategies") {
    for (const std::string& value : setting.values) parse_strategy(value);
    declared.strategies = setting.values;
  } else if (key == "accept" || key == "expect") {
    for (const std::string& value : setting.values) require_code(value);
    (key == "accept" ? declared.accept : declared.expect) = setting.values;
  } else if (key == "steps") {
    const double steps = parse_number(only_value(key, setting)).value_or(0);
    if (steps < 1 || steps > 1e6 || steps != std::floor(steps))
      throw BadScenario("`steps` must be a whole number from 1 on");
    declared.steps = static_cast<int>(steps);
  } else if (key == "gpu_memory") {
    scenario.gpu_memory = parse_bytes(only_value(key, setting));
  } else if (key == "hard_splits") {
    declared.hard_splits = parse_flag(only_value(key, setting));
    if (!declared.hard_splits) throw BadScenario("`hard_splits` must be true or false");
  } else if (key == "model" || key == "model.kind") {
    scenario.source.model = only_value(key, setting);
    scenario.source.settings["model.kind"] = setting;
  } else if (key == "model.plugin") {
    scenario.source.kind = Source::Kind::plugin;
    scenario.source.path = beside_file();
  } else if (key == "data.lengths.file") {
    try {
      scenario.source.settings["data.lengths"] = {read_lengths_file(beside_file()), setting.line};
    } catch (const BadScenario& error) {
      throw BadScenario(fmt::format("{}: {}", only_value(key, setting), error.what()));
    }
  } else if (key.starts_with("model.") || key.starts_with("data.")) {
    return false;
  } else {
    const std::string top = key.substr(0, key.find('.'));
    if (top == "data") throw BadScenario("`data` must be a mapping");
    throw BadScenario(fmt::format("unknown key `{}`{}", top,
                                  suggest(top, {"name", "model", "data", "strategies", "steps", "gpu_memory",
                                                "hard_splits", "accept", "expect"})));
  }
  return true;
}

}  // namespace

void read_yaml(ScenarioFile& scenario) {
  for (const auto& [key, setting] : parse(read_text_file(scenario.path, kMostYamlBytes))) {
    try {
      if (!take(scenario, key, setting)) scenario.source.settings[key] = setting;
    } catch (const BadScenario& error) {
      refuse(setting.line, error.what());
    }
  }
  if (scenario.source.model.empty()) refuse(1, "`model.kind` is missing");
}

}  // namespace dpcheck
