// Stops a script after it has saved, starts it again on those files, and holds its state against the run that went on.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kResumeMismatch({.name = "resume-mismatch", .place = 251, .text = R"entry(
A restart from a checkpoint loses on several GPUs what it keeps on one.

DDP copies rank 0's weights to the others, and nothing else: not the optimiser's state, a schedule's position, a loss
scale or an averaged copy. So what only rank 0 loads is lost on the rest. A position that is counted in updates is wrong
for a scheduler that steps once for each process, and rank 0's random state is wrong for any other rank.

Load on every rank, with a `map_location`. Save each part's own `state_dict`, and random states rank by rank.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 network, first = nn.Linear(3, 2).cuda(), 0
 optimizer = torch.optim.Adam(network.parameters())
 if os.path.exists("last.pt"):
     weights, moments, first = torch.load("last.pt", map_location="cpu")
     network.load_state_dict(weights)
-    if rank == 0:
-        optimizer.load_state_dict(moments)
+    optimizer.load_state_dict(moments)
 model = nn.parallel.DistributedDataParallel(network)
 for step in range(first, 6):
     batch = torch.randn(8, 3, generator=torch.Generator().manual_seed(step))
     optimizer.zero_grad()
     model(batch.chunk(dist.get_world_size())[rank].cuda()).square().mean().backward()
     optimizer.step()
     if step == 2 and rank == 0:
         torch.save([network.state_dict(), optimizer.state_dict(), step + 1], "last.pt")
)entry"});

namespace {

namespace fs = std::filesystem;

constexpr int kUpdatesAfterRestart = 3;
constexpr int kMostComputedUpdates = 1024;
constexpr size_t kMostGuessesOfCheckpoint = 3;
constexpr std::string_view kPlaceholder = "{checkpoint}";

struct Save {
  CheckpointEntry entry;
  int updates = 0;  // that follow it before the next
};

// The first save between two updates. One that lies inside an epoch, or at its end, is preferred as `inside` says.
std::optional<Save> choose_save(const RankJournal& journal, bool inside) {
  std::optional<Save> chosen;
  for (const CheckpointEntry& entry : journal.checkpoints) {
    const auto next = std::ranges::upper_bound(journal.checkpoints, entry.update, {}, &JournalEntry::update);
    const int updates = (next == journal.checkpoints.end() ? journal.all_updates() : next->update) - entry.update;
    const bool is_better = !chosen || (entry.is_inside_epoch == inside && chosen->entry.is_inside_epoch != inside);
    if (entry.update > 0 && updates > 0 && is_better) chosen = {entry, std::min(updates, kUpdatesAfterRestart)};
  }
  return chosen;
}

bool holds_tensors(const fs::path& path, const std::string& copy) {
  std::array<char, 2> start{};
  std::ifstream(copy, std::ios::binary).read(start.data(), start.size());
  return path.extension() == ".safetensors" || path.extension() == ".distcp" || start == std::array{'P', 'K'} ||
         start[0] == '\x80';
}

// What `{checkpoint}` may stand for: a folder that one save has filled, then its files by size.
std::vector<std::string> candidates_in(const Fence& fence, double began) {
  std::multimap<uintmax_t, fs::path, std::greater<>> files;
  for (const auto& [path, copy] : fence.written_files()) {
    struct stat status{};
    const bool is_new =
        stat(copy.c_str(), &status) == 0 &&
        static_cast<double>(status.st_mtim.tv_sec) + 1e-9 * static_cast<double>(status.st_mtim.tv_nsec) >= began;
    if (is_new && holds_tensors(path, copy)) files.emplace(status.st_size, path);
  }
  if (files.empty()) return {};
  std::vector<std::string> candidates;
  fs::path common = files.begin()->second.parent_path();
  for (const auto& [size, path] : files) {
    candidates.push_back(path);
    while (!is_within(path.string(), common.string())) common = common.parent_path();
  }
  if (!is_within(fence.layout().working_folder, common.string()))
    candidates.insert(candidates.begin() + (files.size() > 1 ? 0 : 1), common);
  candidates.resize(std::min(candidates.size(), kMostGuessesOfCheckpoint));
  return candidates;
}

using StateByPart = std::map<std::string, std::vector<StateEntry>>;  // by part, for each update

StateByPart state_of(const RankJournal& journal) {
  StateByPart state;
  for (const StateEntry& entry : journal.states) state[entry.part].push_back(entry);
  return state;
}

struct Restart {
  Save save;
  bool has_true_rows = false;  // nothing was skipped on the way there
  TrialRun unbroken;
  TrialRun resumed;

  bool has_loaded() const {
    const auto reads = [](const TrialRun& run) {
      size_t count = 0;
      for (const RankJournal& journal : *run.journals) count += journal.restores.size();
      return count;
    };
    return resumed.journals && reads(resumed) > reads(unbroken);
  }
};

struct Loss {
  int rank = 0;
  StateEntry wanted;
  std::string got;
  bool parts_ranks = false;
};

// By part, the first rank that has lost it.
std::map<std::string, Loss> losses_in(const Restart& restart) {
  std::map<std::string, Loss> losses;
  const std::vector<RankJournal>& before = *restart.unbroken.journals;
  const std::vector<RankJournal>& after = *restart.resumed.journals;
  const auto first_of = [](const RankJournal& journal, const std::string& part) {
    const auto found = std::ranges::find(journal.states, part, &StateEntry::part);
    return found == journal.states.end() ? "" : found->value;
  };
  for (size_t rank = 0; rank < std::min(before.size(), after.size()); ++rank) {
    StateByPart resumed = state_of(after[rank]);
    for (const auto& [part, wanted] : state_of(before[rank])) {
      const auto [own, other] =
          std::ranges::mismatch(wanted, resumed[part], {}, &StateEntry::value, &StateEntry::value);
      if (own == wanted.end() || other == resumed[part].end()) continue;
      const bool parts_ranks = own->is_shared && first_of(before[rank], part) == first_of(before[0], part) &&
                               first_of(after[rank], part) != first_of(after[0], part);
      if (parts_ranks || !losses.contains(part))
        losses[part] = {static_cast<int>(rank), *own, other->value, parts_ranks};
    }
  }
  return losses;
}

class RestartCheck {
 public:
  RestartCheck(Loop& loop, const std::vector<std::string>& words) : loop_(loop), words_(words) {}

  void run(const Save& save) {
    const Restart many = restart(loop_.runner.watched(), loop_.ranks()[0], save);
    if (many.unbroken.failure || !many.resumed.journals)
      return cannot("the script does not get to its checkpoint again");
    if (many.resumed.failure) return judge_failure(many);
    if (!many.has_loaded()) return never_loads();
    if (many.resumed.journals->front().updates.empty()) return cannot("the script makes no update after it has loaded");
    if (many.resumed.journals->front().states.empty())
      return cannot("the script has no optimiser whose state could be compared");
    std::map<std::string, Loss> losses = losses_in(many);
    if (!many.has_true_rows)
      std::erase_if(losses, [](const auto& one) { return one.first == "the rows" || one.first == "the random draws"; });
    const std::optional<Restart> one = losses.empty() ? std::nullopt : on_one_gpu(save);
    const bool can_tell = one && !one->resumed.failure && one->has_loaded();
    const std::map<std::string, Loss> everywhere = can_tell ? losses_in(*one) : losses;
    std::vector<std::string> lost;
    for (const auto& [part, loss] : losses) {
      const bool is_alike =
          can_tell && (!loss.wanted.follows_rows || (one->has_true_rows == many.has_true_rows &&
                                                     one->save.entry.is_inside_epoch == save.entry.is_inside_epoch));
      if (loss.parts_ranks || (is_alike && !everywhere.contains(part))) return report(many, loss);
      if (can_tell && everywhere.contains(part)) {
        lost.push_back(part);
      } else {
        loop_.not_checked(fmt::format("whether one GPU loses {} in a restart too, as several do", part));
      }
    }
    if (!lost.empty())
      loop_.result.notes.push_back(fmt::format("a restart loses {}, on one GPU too", fmt::join(lost, " and ")));
    loop_.held(CheckId::restart,
               fmt::format("that a restart after update {} keeps all that it keeps on one GPU{}", save.entry.update,
                           many.has_true_rows ? "" : ", but for rows and draws, which were skipped"));
  }

  void never_loads() const {
    if (!words_.empty()) return cannot("with --resume-with the script loads no checkpoint");
    loop_.skipped(CheckId::restart,
                  "a restart, since the script saves and never loads; give the arguments that make it load, as in "
                  "--resume-with='--resume {checkpoint}'");
  }

  // Who asks for a restart must not get a pass without one.
  void cannot(const std::string& why) const {
    loop_.skipped(CheckId::restart, "a restart, since " + why);
    if (!words_.empty()) loop_.result.doubts.push_back("a restart, since " + why);
  }

 private:
  Restart restart(Trial trial, const RankJournal& seen, const Save& save) const {
    const int end = save.entry.update + save.updates;
    Restart made{save, save.entry.update <= seen.course().whole_epochs_until && end <= kMostComputedUpdates &&
                           end * count_weights(seen.updates.at(0)) <= 2 * budget::kWatchedWeights};
    trial.probes.insert(Probe::state);
    Trial resumed = trial;
    resumed.feed.course = {};
    if (made.has_true_rows) trial.feed.course = {false, end + 1, end + 1};
    trial = with_steps(trial, std::max(end + 1, static_cast<int>(trial.batches.size())));
    const bool has_placeholder = std::ranges::any_of(
        words_, [](const std::string& word) { return word.find(kPlaceholder) != std::string::npos; });
    // A restart may change the files, so each guess has a run of its own before it.
    for (size_t guess = 0;; ++guess) {
      made.unbroken = loop_.runner.run_past_save(trial, save.entry.update, save.updates);
      if (made.unbroken.failure || made.unbroken.journals->empty()) return made;
      const std::vector<CheckpointEntry>& saves = made.unbroken.journals->front().checkpoints;
      const auto own = std::ranges::find(saves, save.entry.update, &JournalEntry::update);
      if (own == saves.end()) return made;
      const std::vector<std::string> candidates =
          has_placeholder ? candidates_in(loop_.runner.fence(), own->began) : std::vector<std::string>{""};
      if (guess >= candidates.size()) return made;
      const TrialRun before =
          std::exchange(made.resumed, loop_.runner.restart(resumed, with_checkpoint(candidates[guess]), save.updates));
      if (made.has_loaded() && !made.resumed.failure) return made;
      if (before.journals && !made.has_loaded()) made.resumed = before;
      if (guess + 1 == candidates.size()) return made;
    }
  }

  std::vector<std::string> with_checkpoint(const std::string& path) const {
    std::vector<std::string> words = words_;
    for (std::string& word : words) {
      if (const size_t place = word.find(kPlaceholder); place != std::string::npos)
        word.replace(place, kPlaceholder.size(), path);
    }
    return words;
  }

  std::optional<Restart> on_one_gpu(const Save& like) const {
    const std::optional<RankJournal> seen = loop_.on_one_gpu();
    const std::optional<Save> save = seen ? choose_save(*seen, like.entry.is_inside_epoch) : std::nullopt;
    if (!save) return std::nullopt;
    Restart made = restart(with_one_gpu(loop_.runner.watched()), *seen, *save);
    return made.resumed.journals ? std::optional(made) : std::nullopt;
  }

  void judge_failure(const Restart& many) const {
    const Failure& failure = *many.resumed.failure;
    const std::optional<Restart> one = on_one_gpu(many.save);
    if (!one || one->resumed.failure || !one->has_loaded())
      return cannot(fmt::format("it fails{}: {}", one && one->resumed.failure ? " on one GPU too" : "",
                                first_line(failure.message)));
    Finding finding{.code = kResumeMismatch.name(),
                    .message = failure.kind == Failure::Kind::collective
                                   ? "after a restart the ranks' collectives do not pair, so the job hangs"
                                   : "a restart fails: " + first_line(failure.message),
                    .where = failure.where,
                    .fix = "let every rank load the checkpoint, with a `map_location`, and go on from the same step",
                    .related = {{many.save.entry.site, "the checkpoint is saved here"}},
                    .traceback = failure.traceback,
                    .batch = many.save.entry.update};
    loop_.report(CheckId::restart, finding, "on one GPU, the restart works");
  }

  void report(const Restart& many, const Loss& loss) const {
    const std::string& part = loss.wanted.part;
    Finding finding{
        .code = kResumeMismatch.name(),
        .message = loss.parts_ranks ? fmt::format("after a restart, ranks 0 and {} differ in {}", loss.rank, part)
                                    : fmt::format("a restart loses {} on several GPUs, and not on one", part),
        .where = many.save.entry.site,
        .subject = part,
        .evidence = {fmt::format("the script was stopped after it had saved in update {}, and started again",
                                 many.save.entry.update)},
        .fix = loss.parts_ranks
                   ? "load it on every rank: DDP copies only the weights, and only when it wraps the model"
                   : "save and load it with its own `state_dict`, and on each rank if it is that rank's own",
        .replica = loss.rank,
        .batch = loss.wanted.update};
    if (!loss.got.starts_with('#'))
      finding.evidence.push_back(fmt::format("in update {} rank {} has {}, and without the restart {}",
                                             loss.wanted.update + 1, loss.rank, loss.got, loss.wanted.value));
    for (const std::string& wanted : {std::string(), part}) {
      for (const RankJournal& journal : *many.resumed.journals) {
        for (const RestoreEntry& restore : journal.restores)
          finding.where = restore.part == wanted && restore.site.known() ? restore.site : finding.where;
      }
    }
    if (finding.where != many.save.entry.site)
      finding.related.push_back({many.save.entry.site, "the checkpoint is saved here"});
    loop_.report(
        CheckId::restart, finding,
        loss.parts_ranks ? "without the restart, the ranks have the same" : "on one GPU, the restart keeps it");
  }

  Loop& loop_;
  const std::vector<std::string>& words_;
};

}  // namespace

void check_restart(Loop& loop, const std::vector<std::string>& resume_words) {
  RestartCheck check(loop, resume_words);
  const std::optional<Save> save = choose_save(loop.ranks()[0], true);
  if (!save && !resume_words.empty()) return check.cannot("the script saves no checkpoint between two updates");
  if (!save) return;
  const auto has_sought = [](const RankJournal& journal) { return !journal.sought.empty(); };
  if (resume_words.empty() && std::ranges::none_of(loop.ranks(), has_sought)) return check.never_loads();
  try {
    check.run(*save);
  } catch (const CannotCheck& error) {
    check.cannot(first_line(error.what()));
  }
}

}  // namespace dpcheck
