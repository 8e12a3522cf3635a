// Accesses to one file that no collective orders. Something else may, such as a lock, so a writer is then held up.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kFileRace({.name = "file-race", .place = 258, .text = R"entry(
Ranks use one file, and nothing orders them.

When every rank saves to the same path, their writes mix, and the file is now and then damaged. When one rank writes and
another reads with no collective between, the reader may find half a file, an old one, or none.

Write on rank 0 alone, and call `dist.barrier()` before any other rank reads.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 model = nn.parallel.DistributedDataParallel(nn.Linear(3, 2).cuda())
 for batch in torch.randn(2, 8, 3, generator=torch.Generator().manual_seed(0)):
     model(batch.chunk(dist.get_world_size())[rank].cuda()).square().mean().backward()
-torch.save(model.module.state_dict(), "model.pt")
+if rank == 0:
+    torch.save(model.module.state_dict(), "model.pt")
)entry"});

namespace {

struct Race {
  int writer = 0;
  AccessEntry write;
  int other = 0;
  AccessEntry access;
};

bool is_one_file(const std::vector<RankJournal>& ranks, int one, int other, const AccessEntry& access) {
  return one != other && (!access.is_of_node || ranks[one].node() == ranks[other].node());
}

std::vector<Race> unordered_accesses(const std::vector<RankJournal>& ranks, bool wants_content) {
  std::vector<Race> races;
  for (int writer = 0; writer < std::ssize(ranks); ++writer) {
    for (const AccessEntry& write : ranks[writer].accesses) {
      // A lock or a marker is opened for writing, and holds nothing.
      const bool has_content = std::ranges::count(ranks[writer].contents, write.path, &ContentEntry::path) > 0;
      for (int other = 0;
           write.writes && !write.is_of_name && (has_content || !wants_content) && other < std::ssize(ranks); ++other) {
        for (const AccessEntry& access : ranks[other].accesses) {
          if (is_one_file(ranks, writer, other, write) && !access.is_of_name && access.path == write.path &&
              access.meetings == write.meetings)
            races.push_back({writer, write, other, access});
        }
      }
    }
  }
  // Readers come first: they can see half a file even if all writers write the same.
  std::ranges::stable_partition(races, [](const Race& race) { return !race.access.writes; });
  return races;
}

bool writes_alike(const std::vector<RankJournal>& ranks, const Race& race) {
  const auto content = [&](int rank) {
    const auto found = std::ranges::find(ranks[rank].contents, race.write.path, &ContentEntry::path);
    return found == ranks[rank].contents.end() ? "" : found->digest;
  };
  return content(race.writer) == content(race.other);
}

// One rank makes, moves or removes a path that another uses. Whether that matters shows only in the outcome.
std::vector<Race> unordered_changes(const std::vector<RankJournal>& ranks) {
  std::vector<Race> races;
  for (int writer = 0; writer < std::ssize(ranks); ++writer) {
    for (const AccessEntry& change : ranks[writer].accesses) {
      for (int other = 0; change.is_of_name && other < std::ssize(ranks); ++other) {
        const auto sees_to_it = [&](const AccessEntry& own) {
          return own.is_of_name && !own.writes && is_within(own.path, change.path) && own.site == change.site;
        };
        const auto uses = [&](const AccessEntry& access) {
          return access.meetings == change.meetings && is_within(access.path, change.path) &&
                 (change.writes || access.path != change.path);
        };
        const auto use = std::ranges::find_if(ranks[other].accesses, uses);
        if (is_one_file(ranks, writer, other, change) && use != ranks[other].accesses.end() &&
            std::ranges::none_of(ranks[other].accesses, sees_to_it))
          races.push_back({writer, change, other, *use});
      }
    }
  }
  return races;
}

// With the one rank slow, and then the other. Returns whether it has reported.
bool check_changes(Loop& loop) {
  std::set<Location> tried;
  for (const Race& race : unordered_changes(loop.ranks())) {
    for (const AccessEntry* slow : {&race.write, &race.access}) {
      if (tried.size() >= 4 || !tried.insert(slow->site).second) continue;
      const std::optional<TrialRun> run =
          loop.rerun({repair::kDelayWrite, "", slow->site}, std::max(slow->step, 0) + 1);
      if (!run || !run->failure || (run->failure->where != race.access.site && run->failure->where != race.write.site))
        continue;
      const std::string name = std::filesystem::path(race.write.path).filename();
      Finding finding{
          .code = kFileRace.name(),
          .message = fmt::format("rank {} makes or removes `{}` while rank {} uses it, and nothing orders them",
                                 race.writer, name, race.other),
          .where = race.access.site,
          .subject = name,
          .fix =
              "make a folder on every rank with `exist_ok=True`; otherwise change it on rank 0 alone, with a "
              "`dist.barrier()` between that and any use",
          .replica = race.other,
          .batch = race.write.update};
      if (race.write.site != race.access.site) finding.related.push_back({race.write.site, "it is changed here"});
      loop.failure_explained =
          loop.failure_explained || (loop.failure() && loop.failure()->where == run->failure->where);
      loop.report(CheckId::file_order, finding,
                  fmt::format("with a delay at line {}, the script fails: {}", slow->site.line,
                              first_line(run->failure->message)));
      return true;
    }
  }
  return false;
}

void check_files(Loop& loop) {
  if (loop.world() < 2 || check_changes(loop)) return;
  std::set<Location> tried;
  bool found = false;
  for (const Race& race : unordered_accesses(loop.ranks(), !loop.failure())) {
    if (tried.size() >= 3 || !tried.insert(race.write.site).second) continue;
    const std::optional<TrialRun> delayed =
        loop.rerun({repair::kDelayWrite, "", race.write.site}, std::max(race.write.step, 0) + 1);
    const auto overlaps = [&](const Race& again) {
      const bool same = again.write.site == race.write.site && again.access.site == race.access.site;
      return same && again.access.began < again.write.time &&
             (!again.access.writes || again.write.began < again.access.time);
    };
    if (!delayed || std::ranges::none_of(unordered_accesses(*delayed->journals, false), overlaps)) continue;
    found = true;
    const std::string name = std::filesystem::path(race.write.path).filename();
    Finding finding{.code = kFileRace.name(),
                    .where = race.access.site,
                    .subject = name,
                    .replica = race.other,
                    .batch = race.write.update};
    if (race.access.writes) {
      finding.warning = writes_alike(loop.ranks(), race);
      finding.message = fmt::format("ranks {} and {} both write `{}`{}, and nothing orders them", race.writer,
                                    race.other, name, finding.warning ? "" : " with different contents");
      finding.fix = "write it on rank 0 alone, or give each rank a file of its own";
    } else {
      finding.message =
          fmt::format("rank {} reads `{}` while rank {} may still be writing it", race.other, name, race.writer);
      finding.fix = "call `dist.barrier()` on every rank, between the write and the read";
    }
    if (race.write.site != race.access.site)
      finding.related.push_back({race.write.site, fmt::format("rank {} writes it here", race.writer)});
    loop.failure_explained = loop.failure_explained || (loop.failure() && loop.failure()->where == race.access.site);
    loop.report(CheckId::file_order, finding,
                fmt::format("while rank {} was held up before its write, rank {} went ahead", race.writer, race.other));
  }
  const auto writes = [](const RankJournal& journal) {
    return std::ranges::any_of(journal.accesses, &AccessEntry::writes);
  };
  if (!found && std::ranges::any_of(loop.ranks(), writes))
    loop.held(CheckId::file_order, "that the ranks' accesses to each file are ordered");
}

const LoopCheck kFileCheck(10, check_files);

}  // namespace

}  // namespace dpcheck
