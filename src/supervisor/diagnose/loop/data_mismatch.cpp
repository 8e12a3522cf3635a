// The ranks' rows by their content, against one GPU's own epoch. Indices say nothing where the data sets differ.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kDataMismatch({.name = "data-mismatch", .place = 253, .text = R"entry(
The ranks divide what they take for one data set, and it is not the same.

A DistributedSampler deals out indices, and counts on every rank having the same row under each. A split with each
rank's own seed, or files in the order of a set, puts other rows there: some are then trained on twice, some never, and
one rank validates on what another has trained on. Python's `hash` of a string differs between processes too.

Give every split a seed that all ranks share, sort whatever comes from a set or a folder, and hash with `zlib.crc32`.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn
 from torch.utils.data import DataLoader, DistributedSampler, random_split

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 data = torch.randn(80, 3, generator=torch.Generator().manual_seed(0))
-train, held_out = random_split(data, [64, 16])
+train, held_out = random_split(data, [64, 16], torch.Generator().manual_seed(0))
 model = nn.parallel.DistributedDataParallel(nn.Linear(3, 2).cuda())
 for batch in DataLoader(train, batch_size=8, sampler=DistributedSampler(train)):
     model(batch.cuda()).square().mean().backward()
)entry"});

namespace {

constexpr int64_t kFewestSharedRows = 4;

struct ScannedRows {
  std::vector<int64_t> keys;  // of the rows that are known, by their content or their place in a common source
  int64_t rows = 0;           // -1 if it did not end
  int64_t slack = 0;
  Location cut;
  Location made;  // the loader that is read

  int64_t repeats() const { return std::ssize(keys) - std::ssize(std::set(keys.begin(), keys.end())); }
  double share_of_repeats() const { return static_cast<double>(repeats()) / static_cast<double>(keys.size() + 1); }
};

// A rank has no scan if another reads for it.
std::vector<ScanEntry> scans_of(const std::vector<RankJournal>& ranks) {
  std::vector<ScanEntry> scans;
  for (const RankJournal& journal : ranks) std::ranges::copy(journal.scans, std::back_inserter(scans));
  return scans;
}

ScannedRows join(const std::vector<ScanEntry>& scans, bool by_source) {
  ScannedRows scanned;
  for (const ScanEntry& scan : scans) {
    std::ranges::copy(by_source ? scan.sources : scan.digests, std::back_inserter(scanned.keys));
    scanned.rows = scanned.rows < 0 || scan.rows < 0 ? -1 : scanned.rows + scan.rows;
    scanned.slack += scan.slack;
    std::tie(scanned.cut, scanned.made) = std::tie(scan.cut, scan.made);
  }
  return scanned;
}

// Each takes other indices of what has the same length everywhere.
bool divide_by_index(const std::vector<RankJournal>& ranks, const EpochEntry& epoch) {
  std::set<int64_t> indices;
  size_t count = 0;
  const OrderEntry* first = order_of(ranks[0], epoch.dataset, epoch.number);
  for (const RankJournal& journal : ranks) {
    const OrderEntry* order = order_of(journal, epoch.dataset, epoch.number);
    if (order == nullptr || order->size != first->size) return false;
    indices.insert(order->indices.begin(), order->indices.end());
    count += order->indices.size();
  }
  return indices.size() + ranks.size() > count;
}

class RowCheck {
 public:
  RowCheck(Loop& loop, EpochEntry epoch, Precision precision) : loop_(loop), epoch_(std::move(epoch)) {
    trial_ = with_steps(loop.runner.watched(), 1);
    std::tie(trial_.probes, trial_.precision) = std::pair(std::set{Probe::rows}, precision);
    trial_.feed.deal = Deal::joined;
  }

  void run() {
    const auto many = loop_.in_view(loop_.runner.run(trial_).journals);
    const std::vector<ScanEntry> scans = scans_of(*many);
    if (scans.empty() || scans[0].dataset != epoch_.dataset) return skip("their loader could not be read by itself");
    const bool divides = divide_by_index(loop_.ranks(), epoch_);
    // The processes of a rerun are forks of one, and so hash alike.
    const auto was_read = [&](const RankJournal& journal) {
      return std::ranges::count(journal.identities, epoch_.dataset, &IdentityEntry::dataset) > 0;
    };
    if (divides && std::ranges::all_of(loop_.ranks(), was_read) && have_same_dataset(*many, epoch_.dataset))
      return report_hashes();
    const std::vector<ScanEntry> own = scans_of(*loop_.runner.run(with_one_gpu(trial_)).journals);
    if (own.size() != 1) return skip("one GPU does not get to its loader");
    const auto has_source = [&](const ScanEntry& scan) {
      return scan.source_digest != 0 && scan.source_digest == own[0].source_digest;
    };
    const bool by_source = std::ranges::all_of(scans, has_source);
    compare(join(scans, by_source), join(own, by_source), divides);
  }

 private:
  void skip(const std::string& why) const {
    loop_.skipped(CheckId::rows, "the ranks' rows by their content, since " + why);
  }

  void compare(const ScannedRows& ranks, const ScannedRows& one, bool divides) const {
    // Ranks that draw from an endless stream are not meant to make up an epoch.
    if (ranks.rows < 0 || one.rows < 0) return skip("their stream is endless, or too long to read");
    // Cutting all shares to the shortest may cost a little more than a batch.
    if (5 * (ranks.rows + ranks.slack) < 4 * one.rows) return report_loss(ranks, one);
    const int64_t padding =
        loop_.world() * ranks.slack * (ranks.rows > one.rows && ranks.rows <= one.rows + ranks.slack ? 1 : 0);
    const bool overlaps =
        ranks.repeats() - padding >= kFewestSharedRows && ranks.share_of_repeats() > 2 * one.share_of_repeats() + 0.002;
    if (overlaps && one.share_of_repeats() < 0.05 && trains_on_whole_batches(loop_.ranks()[0]))
      return report_overlap(ranks, one, divides);
    loop_.held(
        CheckId::rows,
        fmt::format("the ranks' {} rows of an epoch against one GPU's {}, by the content of {}", ranks.rows, one.rows,
                    std::ssize(ranks.keys) >= ranks.rows ? "all" : fmt::format("the first {}", ranks.keys.size())));
  }

  void report_hashes() const {
    loop_.report(
        CheckId::rows,
        {.code = kDataMismatch.name(),
         .message = "the ranks divide a data set whose rows differ between them, since each hashes strings differently",
         .where = loader_line(epoch_),
         .evidence = {"under the same indices, the ranks have other rows"},
         .fix = "use `zlib.crc32` or `hashlib` in place of `hash`, and sort whatever comes from a set"},
        "with one `PYTHONHASHSEED` on all ranks, they have the same rows");
  }

  void report_loss(const ScannedRows& ranks, const ScannedRows& one) const {
    loop_.report(
        CheckId::rows,
        {.code = kDataCoverage.name(),
         .message = "the ranks' shares of an epoch leave rows out",
         .where = epoch_.sampler_made.known() ? epoch_.sampler_made
                  : ranks.made.known()        ? ranks.made
                                              : loader_line(epoch_),
         .evidence = {fmt::format("the ranks read {} rows between them, and one GPU reads {}", ranks.rows, one.rows)},
         .fix = "split the data just once: by hand, or with a sampler, or by the framework, which splits what it "
                "prepares"});
  }

  void report_overlap(const ScannedRows& ranks, const ScannedRows& one, bool divides) const {
    Finding finding{
        .code = divides ? kDataMismatch.name() : kDataCoverage.name(),
        .message = divides ? "the ranks divide a data set that has other rows under the same indices on each"
                           : "the ranks' shares of an epoch overlap, and other rows are left out",
        .where = divides && ranks.cut.known() ? ranks.cut : loader_line(epoch_),
        .evidence = {fmt::format("{} of {} rows that the ranks read are repeats; of one GPU's {}, {} are",
                                 ranks.repeats(), ranks.keys.size(), one.keys.size(), one.repeats())},
        .fix =
            "split and shuffle with one seed on every rank, sort what is listed, and only then take each rank's share"};
    if (finding.where != loader_line(epoch_))
      finding.related.push_back({loader_line(epoch_), "the DataLoader is made here"});
    const bool mended =
        divides &&
        have_same_dataset(*loop_.in_view(loop_.runner.run(trial_.with(repair::kSameSeeds)).journals), epoch_.dataset);
    loop_.report(CheckId::rows, finding, mended ? "with one seed on all ranks, they have the same data set" : "");
  }

  Loop& loop_;
  EpochEntry epoch_;
  Trial trial_;
};

}  // namespace

void check_rows_by_content(Loop& loop, Precision precision) {
  const std::vector<EpochEntry> epochs = training_epochs(loop.ranks()[0]);
  const auto is_known = [](const Finding& finding) {
    return !finding.warning && (finding.code == kDuplicateData.name() || finding.code == kDataCoverage.name());
  };
  if (loop.world() < 2 || epochs.empty() || have_same_dataset(loop.ranks(), epochs[0].dataset) ||
      std::ranges::any_of(loop.result.findings, is_known))
    return;
  try {
    RowCheck(loop, epochs[0], precision).run();
  } catch (const CannotCheck& error) {
    loop.skipped(CheckId::rows, "the ranks' rows by their content: " + first_line(error.what()));
  }
}

}  // namespace dpcheck
