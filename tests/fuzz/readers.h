// Every reader of outside bytes, for the fuzzer and for the seeded tests. A reader may refuse its input with
// BadScenario or CannotCheck. Any other exception is a fault, and so is accepting what a later stage cannot use.
#pragma once

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>

#include "os/temporary_folder.h"
#include "protocol/spelling.h"
#include "protocol/wire.h"
#include "supervisor/input/capture.h"
#include "supervisor/input/lengths_file.h"
#include "supervisor/input/rank_journal.h"
#include "supervisor/input/selection.h"
#include "supervisor/judge/figures.h"
#include "supervisor/judge/tables.h"
#include "supervisor/memory/cards.h"
#include "supervisor/memory/history.h"
#include "supervisor/report/bundle.h"
#include "supervisor/watch/ranks.h"

namespace dpcheck::fuzz {

struct Reader {
  std::string name;
  std::function<void(const std::string&)> read;
  std::vector<std::string> samples;  // that it accepts
  bool refuses = true;               // or else any bytes mean something to it
};

inline void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken promise: ") + promise);
}

inline const TemporaryFolder& scratch() {
  static const TemporaryFolder folder;
  return folder;
}

inline std::filesystem::path as_file(const char* name, const std::string& bytes) {
  std::ofstream(scratch().path() / name, std::ios::binary) << bytes;
  return scratch().path() / name;
}

template <auto decode>
void read_message(const std::string& bytes) {
  const std::string again = encode(decode(bytes));
  require(encode(decode(again)) == again, "a message survives a second trip");
}

inline void read_scenario_text(const std::string& bytes) {
  static const auto lengths = as_file("beside.txt", "4\n9\n");
  const ScenarioFile file = read_scenario(as_file("scenario.yaml", bytes));
  if (!file.error.empty()) throw BadScenario(file.error);
  require(!file.source.model.empty() && file.declared.steps.value_or(1) > 0, "a scenario has a model and steps");
}

inline void read_lengths(const std::string& bytes) {
  const std::vector<std::string> lengths = read_lengths_file(as_file("lengths.csv", bytes));
  require(!lengths.empty(), "there are lengths");
  for (const std::string& length : lengths) require(parse_number(length).value_or(0) >= 1, "lengths are positive");
}

inline void read_manifest(const std::string& bytes) {
  static const auto scenario = as_file("named.yaml", "model: tagger");
  const Bundle bundle = read_bundle(as_file("bundle.json", bytes));
  require(bundle.options.seed >= 0 && bundle.options.gpu_memory >= 0, "a bundle's options are in range");
  require(!bundle.scenario.script || !bundle.scenario.script->words.empty(), "a script has a command");
}

inline void read_journals(const std::string& bytes) {
  read_journal(as_file("journal.jsonl", bytes));
  read_capture(scratch().path());
}

// The journal, a NUL, and the history.
inline void read_memory_journal(const std::string& bytes) {
  static const TemporaryFolder folder;
  const size_t end = std::min(bytes.find('\0'), bytes.size());
  std::ofstream(folder / "1.jsonl", std::ios::binary) << bytes.substr(0, end);
  std::ofstream(folder / "1.history", std::ios::binary) << bytes.substr(std::min(end + 1, bytes.size()));
  const MemoryRun run = read_memory_run(folder.path(), 0);
  find_guess(run);
  for (const GpuHistory& gpu : histories_of(run, 1 << 24)) {
    for (size_t stretch = 0; stretch < std::min<size_t>(gpu.stretches.size(), 4); ++stretch) holdings_at(gpu, stretch);
    require(gpu.process->history.empty() || gpu.peak() <= gpu.reserved, "what is allocated is reserved");
  }
}

inline std::string sample_memory_journal() {
  const std::array<MemoryEvent, 4> events{{{.block = 1, .bytes = 3 << 20, .origin = 1},
                                           {.block = 2, .bytes = 512, .stream = 1},
                                           {.block = 1, .kind = MemoryEvent::Kind::label, .use = Use::weight},
                                           {.block = 1, .kind = MemoryEvent::Kind::release}}};
  const std::string journal =
      R"({"entry_kind":"OriginEntry","step":0,"update":0,"site":null,"inner":["a.py",2,"",""],"worker":0,"in_model":true,"has_gradients":true}
{"entry_kind":"MarkEntry","step":0,"update":0,"site":null,"moment":2,"rank":0,"loader":0,"batch":0,"rows":2,"length":3,"backwards":0,"events":2,"allocated":[],"peaks":[],"reserved":[]}
)";
  return journal + '\0' + std::string(reinterpret_cast<const char*>(events.data()), sizeof events);
}

inline void read_pulse(const std::string& bytes) {
  static const TemporaryFolder folder;
  for (const char* name : {"1.pulse", "1.jsonl"}) std::ofstream(folder / name, std::ios::binary) << bytes;
  WatchedRanks ranks(folder.path());
  ranks.read();
  ranks.first_to_raise();
}

constexpr const char* kSamplePulse =
    R"({"entry_kind":"PulseEntry","step":0,"update":9,"site":null,"rank":1,"world":2,"device":1,"host":"a","process":7,"time":1.5,"progress":3,"stack":"","is_gpu_busy":false,"cpu_seconds":2,"io_bytes":4}
{"entry_kind":"CallEntry","step":0,"update":0,"site":["a.py",2,"",""],"group":"0","number":4,"operation":"barrier","sizes":"","is_pending":true}
{"entry_kind":"RepeatEntry","step":0,"update":0,"site":null,"device":0,"layers":3,"differing":1}
)";

inline void read_figures(const std::string& line) {
  for (const std::string& number : parse_line(line).numbers) numbers_agree(number, "0.5");
}

// Rows are lines, and cells end at commas.
inline void read_table(const std::string& text) {
  Table table(1, TableRow(1));
  for (const char letter : text) {
    if (letter == '\n') table.emplace_back();
    if (letter == '\n' || letter == ',') table.back().emplace_back();
    if (letter != '\n' && letter != ',') table.back().back() += letter;
  }
  const Table reversed(table.rbegin(), table.rend());
  compare_tables(table, reversed, classify_columns(table, table, reversed), true);
}

inline std::vector<std::string> sample_requests() {
  Trial trial{.batches = {{3, {2, 0}, 5, "one row"}}};
  trial.plan.cuts["order"] = {};
  trial.plan.joins["output"] = {};
  const Load load{.source = {.settings = {{"model.hidden", {{"32"}, 2}}}}, .steps = 2};
  return {encode(Request(Run{trial})), encode(Request(load)), encode(Request(Examine{}))};
}

inline std::vector<std::string> sample_replies() {
  return {encode(Reply(Observation{.failure = Failure{.message = "lost"}})), encode(Reply(Description{})),
          encode(Reply(std::vector<TensorError>(2))), encode(Reply(std::vector<HardwareTest>(1)))};
}

inline std::vector<std::string> sample_manifests() {
  const std::string shared = R"({"format": 1, "scenario": "named.yaml", "scenario_from_bundle": "named.yaml",
"model": "tagger", "seed": 7, "strategy": "dp", "gpus": 2, "devices": "virtual", "gpu_memory": 2048, "accept": ["hang"],
"batches": [{"index": 1, "rows": [2, 0], "max_length": 3, "derived": ""}])";
  return {shared + "}", shared + R"(, "script": {"words": ["a.py"], "folder": ".", "folder_from_bundle": ".",
"gpus": 2, "processes": 0, "steps": 0, "entry": ""}})"};
}

constexpr const char* kSampleYaml = R"(name: "café"
model: {kind: tagger, dropout: 1e-3, hidden: &size 300_000, classes: *size}
data:
  <<: {rows: 4}
  lengths: {file: beside.txt}
strategies: [dp, DDP]
steps: 2
gpu_memory: 11 GB
hard_splits: no
accept:
  - rows-interact:norm.*
)";

constexpr const char* kSampleJournal =
    R"({"entry_kind":"ModelEntry","step":0,"update":0,"site":null,"id":"0","name":"Net","wrapper":"dp","entry":"","on_gpu":true,"error":""}
{"entry_kind":"ModelUseEntry","step":0,"update":0,"site":null,"ids":["0"],"called":true,"trained":false,"raised":false}
{"entry_kind":"MetEntry","step":-1,"update":0,"site":["a.py",2,"main",""],"rank":1,"world":2,"node":0}
{"entry_kind":"StepEntry","step":0,"update":0,"site":null,"moves":[0.1],"gradients":[2.5]}
{"entry_kind":"SnapshotEntry","step":-1,"update":0,"site":null,"address":"a","settings_read":["seed"],"repairs_read":[],"groups":[["0",2]],"bytes":9}
)";

inline std::vector<Reader> readers() {
  return {
      {"request", read_message<decode_request>, sample_requests()},
      {"reply", read_message<decode_reply>, sample_replies()},
      {"bundle", read_manifest, sample_manifests()},
      {"yaml", read_scenario_text, {kSampleYaml}},
      {"lengths", read_lengths, {"id;\"length\"\r\n0;12\r\n1;3 # short\r\n", "[12, 3, 7]", {"\xFF\xFE\x34\0", 4}}},
      {"journal", read_journals, {kSampleJournal}},
      {"memory", read_memory_journal, {sample_memory_journal()}},
      {"pulse", read_pulse, {kSamplePulse}},
      {"figures", read_figures, {"epoch 3: loss -1.5e-3, accuracy 97.5% (39/40)"}, false},
      {"table", read_table, {"id,score\n1,0.5\n2,0.25\n"}, false},
      {"card", [](const std::string& text) { require(capacity_of_card(text) > 0, "a card has room"); }, {"a100 40gb"}},
      {"size", [](const std::string& text) { require(parse_bytes(text) > 0, "a size is positive"); }, {"1.5e1 GiB"}},
      {"time", [](const std::string& text) { require(parse_duration(text) > 0, "a time is positive"); }, {"1_0.5 min"}},
      {"selection", [](const std::string& text) { selects(text, "han"); }, {"not (han or crnn) and a"}}};
}

inline bool accepts(const Reader& reader, const std::string& bytes) {
  try {
    reader.read(bytes);
    return true;
  } catch (const BadScenario&) {
    return false;
  } catch (const CannotCheck&) {
    return false;
  }
}

}  // namespace dpcheck::fuzz
