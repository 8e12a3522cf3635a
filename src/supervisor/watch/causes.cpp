#include "supervisor/watch/causes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/hardware/machine.h"
#include "supervisor/judge/wording.h"
#include "supervisor/memory/out_of_memory.h"

namespace dpcheck {
namespace {

constexpr double kSoakSeconds = 10;
constexpr int kMostRowsSearched = 512;
constexpr int64_t kEarlyBatches = 8;

using Place = Reruns::Place;

// The batches of a rank's first save, for a loss, or of its last.
std::vector<HeldEntry> held_of(const WatchedRank& rank, bool is_loss) {
  std::vector<HeldEntry> held = rank.held;
  if (!held.empty()) {
    const std::string file = (is_loss ? held.front() : held.back()).file;
    std::erase_if(held, [&](const HeldEntry& one) { return one.file != file; });
  }
  return held;
}

std::string describe_batch(const HeldEntry& batch) {
  return fmt::format("batch {} of epoch {}", batch.number, batch.epoch);
}

struct Recurrence {
  bool has_failed = false;
  bool has_given_all = false;
  std::optional<FedEntry> at;  // none: on a batch that the job had got through
  OutcomeEntry outcome;
};

class Replayer {
 public:
  Replayer(Reruns& reruns, const WatchedRank& rank, bool is_loss)
      : held(held_of(rank, is_loss)), reruns_(reruns), rank_(rank), is_loss_(is_loss) {}

  // A job that failed at batch n may fail at every nth batch, whatever it holds. So more than n harmless batches come
  // first.
  Recurrence replay(Place place, int rows_of = -1) {
    const bool is_early = held.back().epoch == 0 && held.back().number < kEarlyBatches;
    int between = 1;
    for (const HeldEntry& one : held)
      between = std::max(between, static_cast<int>(std::ranges::count(held, one.group, &HeldEntry::group)));
    const int usual = 2 * between + (is_early ? static_cast<int>(held.back().number) : 0);
    const int suspects = rows_of >= 0 ? held[rows_of].rows : static_cast<int>(held.size());
    const Rerun rerun = reruns_.run({.held = held[0].file,
                                     .rank = rank_.pulse.rank,
                                     .loader = held[0].loader,
                                     .usual = usual,
                                     .between = between,
                                     .rows_of = rows_of,
                                     .batches = usual + (between + 1) * suspects + 1},
                                    rows_of >= 0                 ? "trying the batch's rows"
                                    : place == Place::same       ? "running that step again"
                                    : place == Place::other_gpus ? "running it on other GPUs"
                                                                 : "running it on virtual GPUs",
                                    place);
    Recurrence seen;
    for (const WatchedRank* rank : rerun.ranks->all()) {
      if (rank->pulse.rank != rank_.pulse.rank) continue;
      seen.has_failed = is_loss_ ? !rank->losses.empty() : rank == rerun.ranks->first_to_raise();
      // An error in the set-up, such as a refusal of the fence, is another error.
      const bool is_other_kind = !is_loss_ && place != Place::virtual_gpus && !rank->raised.empty() &&
                                 !rank_.raised.empty() && rank->raised[0].is_torchs != rank_.raised[0].is_torchs;
      seen.has_failed = seen.has_failed && !rank->fed.empty() && !is_other_kind;
      seen.has_given_all = !rank->fed.empty() && rank->fed.back().held == -1;
      if (rank->outcome() != nullptr) seen.outcome = *rank->outcome();
      if (is_loss_ && seen.has_failed) seen.outcome.site = rank->losses[0].site;
      for (const FedEntry& fed : rank->fed) {
        if (fed.held >= 0 && (!is_loss_ || !seen.has_failed || fed.backwards < rank->losses[0].backwards))
          seen.at = fed;
      }
    }
    // An error of Python's comes where it is raised, so one at another line is another error.
    const bool is_plain = !is_loss_ && !rank_.raised.empty() && !rank_.raised[0].is_torchs;
    if (is_plain && seen.outcome.site != rank_.outcome()->site) seen.has_failed = false;
    return seen;
  }

  const std::vector<HeldEntry> held;

 private:
  Reruns& reruns_;
  const WatchedRank& rank_;
  bool is_loss_;
};

// Virtual GPUs check every index and dtype, and so say what CUDA's error means. Returns whether it shows there.
bool unmask(Reruns& reruns, Replayer& replayer, int rows_of, Finding& finding) {
  if (!reruns.has(Place::virtual_gpus)) return true;
  try {
    const Recurrence plain = replayer.replay(Place::virtual_gpus, rows_of);
    if (!plain.has_failed) return finding.evidence.emplace_back("it does not come on virtual GPUs"), false;
    if (!plain.outcome.message.empty())
      finding.evidence.push_back("on virtual GPUs: " + first_line(plain.outcome.message));
    if (plain.outcome.site.known()) finding.where = plain.outcome.site;
    return true;
  } catch (const CannotCheck& error) {
    finding.evidence.push_back("it could not be tried on virtual GPUs: " + first_line(error.what()));
    return false;
  }
}

void blame_batch(Reruns& reruns, Replayer& replayer, const Recurrence& seen, Cause& cause) {
  Finding& finding = cause.finding;
  const HeldEntry& batch = replayer.held.at(seen.at->held);
  cause.blame = Culprit::batch;
  finding.batch = static_cast<int>(batch.number);
  finding.where = seen.outcome.site;
  finding.message =
      fmt::format("this batch did it: {}, with shapes {}. {}", describe_batch(batch), batch.shapes, finding.message);
  finding.confirm("in a fresh start an earlier batch runs, and then this one fails again");
  if (seen.outcome.is_out_of_memory) {
    finding.code = kOutOfMemory.name();
    finding.evidence.push_back(
        fmt::format("{} has shapes {}", describe_batch(replayer.held[0]), replayer.held[0].shapes));
    finding.fix = "leave out or cut the longest rows, or batch by length; `dpcheck memory` tries what fits";
    return;
  }
  finding.fix = "mend or leave out that data, and check for such values where the data set is built";
  if (batch.rows > 1 && batch.rows <= kMostRowsSearched) {
    const Recurrence row = replayer.replay(Place::same, seen.at->held);
    if (row.has_failed && row.at && row.outcome.site == seen.outcome.site) {
      finding.subject = fmt::format("row {}", row.at->row);
      finding.evidence.push_back(
          fmt::format("its row {}{} is the first that fails by itself", row.at->row,
                      std::ssize(batch.indices) == batch.rows
                          ? fmt::format(", which the sampler drew as index {},", batch.indices[row.at->row])
                          : ""));
    }
  }
  if (unmask(reruns, replayer, -1, finding)) finding.code = kFailsOnCpu.name();
}

// Of what fails on a batch that the job had got through.
void blame_code_or_gpu(Reruns& reruns, const JobRanks& ranks, Replayer& replayer, const Recurrence& seen,
                       Cause& cause) {
  Finding& finding = cause.finding;
  finding.evidence.emplace_back("in a fresh start it comes again, on another batch");
  if (seen.outcome.is_out_of_memory) {
    std::tie(finding.code, cause.blame) = std::pair(kOutOfMemory.name(), Culprit::code);
    finding.fix = "`dpcheck memory` shows where the memory goes, and tries what fits";
    return;
  }
  // A virtual GPU may have been given a fault, so its own failure clears no machine.
  const bool shows_on_cpu = reruns.has(Place::virtual_gpus) && unmask(reruns, replayer, -1, finding);
  const bool is_torchs = std::ranges::any_of(
      ranks, [](const WatchedRank* one) { return one->raised.empty() || one->raised[0].is_torchs; });
  if (!shows_on_cpu && is_torchs) explain_by_machine(reruns, ranks, cause);
  if (cause.blame == Culprit::machine) return;
  if (!shows_on_cpu && reruns.has(Place::other_gpus) && replayer.replay(Place::other_gpus).has_given_all) {
    std::tie(finding.code, cause.blame) = std::pair(kFaultyDevice.name(), Culprit::machine);
    finding.confirm("on other GPUs the same step runs");
    finding.fix = "leave that GPU out with CUDA_VISIBLE_DEVICES, and run `dpcheck doctor --soak 10m` on it";
    return;
  }
  if (!shows_on_cpu && reruns.has(Place::virtual_gpus) && !reruns.has(Place::other_gpus))
    return finding.evidence.emplace_back("there is no other GPU on which to tell the code from the card"), void();
  if (shows_on_cpu || !reruns.has(Place::virtual_gpus)) finding.code = kFailsOnCpu.name();
  cause.blame = Culprit::code;
  finding.message = "this code did it. " + finding.message;
  finding.fix = "mend the error at that line; `dpcheck exec` says whether it comes from using several GPUs";
}

std::map<std::pair<std::string, int>, int> differing_in(const JobRanks& ranks) {
  std::map<std::pair<std::string, int>, int> differing;
  for (const WatchedRank* rank : ranks) {
    for (const auto& [device, count] : rank->differing_layers) differing[{rank->pulse.host, device}] += count;
  }
  return differing;
}

}  // namespace

std::string to_string(Culprit blame) {
  return std::array{"", "batch", "code", "machine"}.at(static_cast<size_t>(blame));
}

Cause describe_exception(const WatchedRank& rank) {
  const OutcomeEntry& outcome = *rank.outcome();
  return {
      {.code = (outcome.is_out_of_memory ? kOutOfMemory : kCrash).name(),
       .message = fmt::format("{} failed after {}: {}", name_of(rank), counted(outcome.update, "update"),
                              first_line(outcome.message)),
       .where = outcome.site,
       .fix = "run the job under `dpcheck watch` again, and see whether it fails at the same batch or on the same GPU",
       .replica = rank.pulse.rank,
       .traceback = outcome.traceback,
       .batch = rank.held.empty() ? 0 : static_cast<int>(rank.held.back().number)}};
}

Cause describe_loss(const WatchedRank& rank) {
  const LossEntry& loss = rank.losses.front();
  Cause cause{
      {.code = kUnexplained.name(),
       .message = fmt::format("the loss of {} is not finite after {}", name_of(rank), counted(loss.update, "update")),
       .where = loss.site,
       .fix = "if the loss had been rising, lower the learning rate or clip the gradients",
       .replica = rank.pulse.rank,
       .warning = rank.losses.back().is_finite}};
  if (cause.finding.warning) cause.finding.evidence.emplace_back("the loss became finite again");
  return cause;
}

Cause describe_lost_rank(const WatchedRank& rank, int status) {
  const int signal = status > 128 && status < 128 + NSIG ? status - 128 : 0;
  return {{.code = kCrash.name(),
           .message = fmt::format("{} was lost after about {}, with no error of Python's{}", name_of(rank),
                                  counted(rank.pulse.update, "update"),
                                  signal > 0 ? fmt::format(": {}", strsignal(signal)) : ""),
           .where = rank.pulse.site,
           .subject = name_of(rank),
           .fix = "look in `dmesg` for Xid errors, and for a kill for want of host memory",
           .replica = rank.pulse.rank}};
}

std::optional<Cause> describe_corruption(const JobRanks& ranks) {
  const std::optional<Drift> drift = find_drift(ranks);
  const auto differing = differing_in(ranks);
  if (drift) {
    return Cause{{.code = kRanksOutOfSync.name(),
                  .message = describe_drift(*drift),
                  .where = drift->where,
                  .fix = "`dpcheck exec` finds the line at which ranks part",
                  .replica = drift->rank,
                  .batch = drift->differs_at}};
  }
  if (differing.empty()) return std::nullopt;
  const auto& [gpu, count] = *differing.begin();
  return Cause{{.code = kUnexplained.name(),
                .message = fmt::format("on GPU {} of {}, {} gave other bits when computed again", gpu.second, gpu.first,
                                       counted(count, "layer")),
                .fix = "run `dpcheck doctor --soak 10m`"}};
}

void explain_by_machine(Reruns& reruns, const JobRanks& ranks, Cause& cause) {
  int gpus = 1;
  for (const WatchedRank* rank : ranks)
    gpus = std::max(gpus, rank->pulse.host == ranks[0]->pulse.host ? rank->pulse.device + 1 : 0);
  std::optional<Finding> fault = reruns.examine_machine(gpus, ranks.size() > 1, cause.finding.evidence);
  if (!fault) return;
  fault->evidence.insert(fault->evidence.begin(), "in the job, " + cause.finding.message);
  fault->message = "this machine did it: " + fault->message;
  cause = {*fault, Culprit::machine};
}

void explain_failure(Reruns& reruns, const JobRanks& ranks, const WatchedRank& rank, bool is_loss, int64_t capacity,
                     Cause& cause) {
  Finding& finding = cause.finding;
  Replayer replayer(reruns, rank, is_loss);
  const RaisedEntry raised = is_loss || rank.raised.empty() ? RaisedEntry{.is_torchs = true} : rank.raised[0];
  if (raised.in_loader && !replayer.held.empty()) {
    const HeldEntry& batch = replayer.held.back();
    finding.message = fmt::format("the loader could not make {}. {}", describe_batch(batch), finding.message);
    finding.evidence.push_back(fmt::format("the sampler drew its rows as {}", fmt::join(batch.indices, ", ")));
    std::tie(finding.fix, cause.blame) = std::pair("read those rows of the data set one by one", Culprit::batch);
    return;
  }
  if (replayer.held.empty()) {
    finding.evidence.emplace_back("no DataLoader had given a batch, so the step could not be run again");
  } else if (const Recurrence seen = replayer.replay(Place::same); seen.has_failed) {
    return seen.at ? blame_batch(reruns, replayer, seen, cause)
                   : blame_code_or_gpu(reruns, ranks, replayer, seen, cause);
  } else {
    finding.evidence.emplace_back(
        seen.has_given_all ? "it never came back: in a fresh start, with the first weights, the last batches run"
                           : "a fresh start did not get to the last batches");
  }
  if (!is_loss && rank.outcome()->is_out_of_memory) {
    std::optional<Finding> growth = find_filling(rank, capacity, true);
    if (growth) std::tie(growth->where, growth->traceback) = std::tie(finding.where, finding.traceback);
    if (growth) cause = {*growth, Culprit::code};
  } else if (raised.is_torchs) {
    explain_corruption(reruns, ranks, cause);
  } else {
    finding.evidence.emplace_back("no kernel raises an error of this class, so the machine was not examined");
    finding.fix = "mend the error at that line";
  }
}

// Layers that do not repeat point at a GPU, and a drift that always begins at one update points at the code.
void explain_corruption(Reruns& reruns, const JobRanks& ranks, Cause& cause) {
  Finding& finding = cause.finding;
  const Rerun soak = reruns.run({.soak_seconds = kSoakSeconds}, "repeating the job's own layers");
  const JobRanks again = soak.ranks->all();
  auto differing = differing_in(ranks);
  for (const auto& [gpu, count] : differing_in(again)) differing[gpu] += count;
  const int64_t layers = count_repeated_layers(again);
  if (differing.size() == 1 && differing.begin()->second > 1 && differing.begin()->first.second >= 0) {
    const auto& [gpu, count] = *differing.begin();
    cause = {{.code = kFaultyDevice.name(),
              .message = fmt::format("this machine did it: GPU {} of {} gave other bits for the same work, {}",
                                     gpu.second, gpu.first, counted(count, "time")),
              .subject = fmt::format("GPU {}", gpu.second),
              .evidence = {"in the job, " + finding.message,
                           fmt::format("a fresh start computed {} of the job's twice, and no other GPU differed",
                                       counted(layers, "layer"))},
              .fix = "leave that GPU out with CUDA_VISIBLE_DEVICES, and run `dpcheck doctor --soak 10m` on it",
              .replica = gpu.second,
              .confirmed = true},
             Culprit::machine};
    return;
  }
  if (differing.empty() && layers > 0)
    finding.evidence.push_back(fmt::format("{} of the job's gave the same bits twice", counted(layers, "layer")));
  explain_by_machine(reruns, ranks, cause);
  const std::optional<Drift> own = find_drift(ranks);
  if (cause.blame == Culprit::machine || !own || finding.code != kRanksOutOfSync.name()) return;
  const std::optional<Drift> first = find_drift(again);
  if (!first) {
    return finding.evidence.push_back(fmt::format("it never came back in a fresh start of {}",
                                                  counted(again.empty() ? 0 : again[0]->pulse.update, "update")));
  }
  const std::optional<Drift> second =
      find_drift(reruns.run({.soak_seconds = kSoakSeconds}, "running it once more").ranks->all());
  if (!second || second->differs_at != first->differs_at || first->differs_at > own->differs_at ||
      first->differs_at <= own->alike_at)
    return finding.evidence.emplace_back("it comes again in fresh starts, at other updates each time"), void();
  cause.blame = Culprit::code;
  finding.message = "this code did it: " + finding.message;
  finding.evidence.push_back(fmt::format("in two fresh starts they differ after update {} exactly", first->differs_at));
}

}  // namespace dpcheck
