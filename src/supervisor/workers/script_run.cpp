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
  std::filesystem::path file;
  RankJournal journal;
  std::optional<Reply> reply;
};

Descriptor open_beside(std::filesystem::path file, const char* extension) {
  const int number = open(file.replace_extension(extension).c_str(), O_RDONLY | O_CLOEXEC);
  return number < 0 ? Descriptor() : Descriptor(number);
}

Location last_site(const RankJournal& journals) {
  const bool in_collective =
      !journals.collectives.empty() && journals.collectives.back().step >= std::ssize(journals.updates);
  return in_collective            ? journals.collectives.back().site
         : journals.roots.empty() ? Location()
                                  : journals.roots.back().site;
}

// For a script that has ended without an exception in any of its ranks.
Failure failure_of_ending(const ScriptEnding& ending, const std::vector<RankJournal>& ranks,
                          const std::vector<EndEntry>& failed) {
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
  std::vector<EndEntry> failed;
  std::optional<Failure> aside;
  for (const auto& file : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (file.extension() != ".jsonl") continue;
    Participant process{file, read_journal(file)};
    if (process.journal.meetings.size() > process.journal.met.size())
      read.meetings.push_back(process.journal.meetings.back());
    if (!process.journal.nodes.empty())
      return {.run = {.journals = std::make_shared<std::vector<RankJournal>>()}, .asked = process.journal.nodes[0]};
    std::ranges::copy(process.journal.failed, std::back_inserter(failed));
    if (!process.journal.takes_part()) continue;
    if (const Descriptor reply = open_beside(file, ".reply")) process.reply = decode_reply(read_file(reply));
    if (const auto* refusal = process.reply ? std::get_if<Refusal>(&*process.reply) : nullptr)
      throw CannotCheck(refusal->message);
    // A parent may call a model too, once its ranks have trained it.
    const auto work = [](const Participant& one) {
      return std::tuple(one.journal.updates.size(), one.journal.met.size(), one.journal.roots.size());
    };
    const auto [kept, is_new] = by_rank.try_emplace(process.journal.rank(), process);
    if (is_new) continue;
    if (work(process) > work(kept->second)) std::swap(process, kept->second);
    if (const auto* seen = process.reply ? std::get_if<Observation>(&*process.reply) : nullptr;
        seen != nullptr && seen->failure)
      aside = seen->failure;
  }

  auto journals = std::make_shared<std::vector<RankJournal>>();
  bool complete = true;
  for (auto& [rank, process] : by_rank) {
    journals->push_back(std::move(process.journal));
    complete = complete && process.reply;
    if (!process.reply) continue;
    const Descriptor record = open_beside(process.file, ".record");
    if (rank == 0) std::tie(read.reply, read.record) = std::pair(*process.reply, record);
    if (const auto* seen = std::get_if<Observation>(&*process.reply)) read.run.add(*seen, record);
  }
  std::optional<Failure>& failure = read.run.failure;
  if (failure && failure->kind == Failure::Kind::unsupported)
    throw CannotCheck("virtual GPUs cannot provide " + failure->message + "; this script needs real ones");
  if (!failure) failure = std::move(aside);
  if (!failure && (ending.stalled || ending.status != 0)) failure = failure_of_ending(ending, *journals, failed);
  if (failure && was_refused_after_training(*failure, ending, *journals, failed)) {
    read.refused_at = std::exchange(failure, std::nullopt);
    for (Observation& rank : read.run.ranks) rank.failure.reset();
  }
  if (!complete && !failure && !read.refused_at)
    throw CannotCheck("a process of the script ended without its reply, as after `os._exit`");
  if (!complete) read.run.ranks = {}, read.run.records = {};
  read.run.journals = journals;
  return read;
}

}  // namespace dpcheck
