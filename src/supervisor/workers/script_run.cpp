#include "supervisor/workers/script_run.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "protocol/wire.h"
#include "supervisor/workers/refused_run.h"

namespace dpcheck {
namespace {

struct Participant {
  std::filesystem::path journal;
  RankNotes notes;
  std::optional<Reply> reply;
};

Descriptor open_beside(std::filesystem::path journal, const char* extension) {
  const int number = open(journal.replace_extension(extension).c_str(), O_RDONLY | O_CLOEXEC);
  return number < 0 ? Descriptor() : Descriptor(number);
}

Location last_site(const RankNotes& notes) {
  const bool in_collective = !notes.collectives.empty() && notes.collectives.back().step >= std::ssize(notes.updates);
  return in_collective ? notes.collectives.back().site : notes.roots.empty() ? Location() : notes.roots.back().site;
}

// For a script that has ended without an exception in any of its ranks.
Failure failure_of_ending(const ScriptEnding& ending, const std::vector<RankNotes>& ranks,
                          const std::vector<EndNote>& failed) {
  const int step = ranks.empty() || ranks[0].roots.empty() ? -1 : static_cast<int>(ranks[0].updates.size());
  if (!failed.empty()) return {.message = failed[0].message, .where = failed[0].site, .step = step};
  if (ending.status == 128 + SIGKILL || ending.status == 128 + SIGTERM)
    throw CannotCheck("the script was killed from outside, as happens when memory runs out");
  return {
      .kind = ending.stalled ? Failure::Kind::hang : Failure::Kind::crash,
      .message = ending.stalled ? "the script stalled" : fmt::format("the script ended with status {}", ending.status),
      .where = ranks.empty() ? Location() : last_site(ranks[0]),
      .step = step};
}

}  // namespace

ScriptRun read_script_run(const std::filesystem::path& folder, const ScriptEnding& ending) {
  ScriptRun read;
  std::map<int, Participant> by_rank;
  std::vector<EndNote> failed;
  std::optional<Failure> aside;
  for (const auto& file : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (file.extension() != ".jsonl") continue;
    Participant process{file, read_notes(file)};
    if (process.notes.meetings.size() > process.notes.met.size())
      read.meetings.push_back(process.notes.meetings.back());
    if (!process.notes.nodes.empty())
      return {.run = {.notes = std::make_shared<std::vector<RankNotes>>()}, .asked = process.notes.nodes[0]};
    std::ranges::copy(process.notes.failed, std::back_inserter(failed));
    if (!process.notes.takes_part()) continue;
    if (const Descriptor reply = open_beside(file, ".reply")) process.reply = decode_reply(read_file(reply));
    if (const auto* refusal = process.reply ? std::get_if<Refusal>(&*process.reply) : nullptr)
      throw CannotCheck(refusal->message);
    // A parent may call a model too, once its ranks have trained it.
    const auto work = [](const Participant& one) {
      return std::tuple(one.notes.updates.size(), one.notes.met.size(), one.notes.roots.size());
    };
    const auto [kept, is_new] = by_rank.try_emplace(process.notes.rank(), process);
    if (is_new) continue;
    if (work(process) > work(kept->second)) std::swap(process, kept->second);
    if (const auto* seen = process.reply ? std::get_if<Observation>(&*process.reply) : nullptr;
        seen != nullptr && seen->failure)
      aside = seen->failure;
  }

  auto notes = std::make_shared<std::vector<RankNotes>>();
  bool complete = true;
  for (auto& [rank, process] : by_rank) {
    notes->push_back(std::move(process.notes));
    complete = complete && process.reply;
    if (!process.reply) continue;
    const Descriptor record = open_beside(process.journal, ".record");
    if (rank == 0) std::tie(read.reply, read.record) = std::pair(*process.reply, record);
    if (const auto* seen = std::get_if<Observation>(&*process.reply)) read.run.add(*seen, record);
  }
  std::optional<Failure>& failure = read.run.failure;
  if (failure && failure->kind == Failure::Kind::unsupported)
    throw CannotCheck("virtual GPUs cannot provide " + failure->message + "; this script needs real ones");
  if (!failure) failure = std::move(aside);
  if (!failure && (ending.stalled || ending.status != 0)) failure = failure_of_ending(ending, *notes, failed);
  if (failure && was_refused_after_training(*failure, ending, *notes, failed)) {
    read.refused_at = std::exchange(failure, std::nullopt);
    for (Observation& rank : read.run.ranks) rank.failure.reset();
  }
  if (!complete && !failure && !read.refused_at)
    throw CannotCheck("a process of the script ended without its reply, as after `os._exit`");
  if (!complete) read.run.ranks = {}, read.run.records = {};
  read.run.notes = notes;
  return read;
}

}  // namespace dpcheck
