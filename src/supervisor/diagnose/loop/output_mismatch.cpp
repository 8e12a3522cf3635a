// The tables that a script saves after it has evaluated, against those that it saves on one GPU.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/loop/evaluation.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/judge/figures.h"
#include "supervisor/judge/tables.h"

namespace dpcheck {

const Code kOutputMismatch({.name = "output-mismatch", .place = 256, .may_be_intended = true, .text = R"entry(
Saved results are not those of one GPU.

A DistributedSampler deals rows out in turn, and repeats a few to even out the shares. Predictions that are gathered and
joined rank by rank then lie beside the wrong names, and without a gather the file has one rank's rows alone.

Carry each row's index or key along with its result, gather both, and drop the repeats before you save.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn
 from torch.utils.data import DataLoader, DistributedSampler

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 data = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))
 loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data, shuffle=False))
 model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1).cuda())
 for batch in loader:
     model(batch.cuda()).square().mean().backward()
 with torch.no_grad():
     own = torch.cat([model(batch.cuda()) for batch in loader])
 parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
 dist.all_gather(parts, own)
-scores = torch.cat(parts).flatten()
+scores = torch.cat(parts, 1).flatten()
 if rank == 0:
     torch.save(scores.cpu(), "scores.pt")
)entry"});

namespace {

constexpr size_t kFewestRowsOfTable = 8;  // a smaller file's numbers are figures too

// The files whose names differ only in their numbers, such as one for each rank.
struct Saved {
  std::vector<ResultEntry> files;
  Table rows;
};

std::map<std::string, Saved> saved_by(const TrialRun& run, const Evaluation& evaluation) {
  std::map<std::string, Saved> saved;
  std::set<std::string> paths;
  for (size_t rank = 0; !run.failure && rank < run.journals->size(); ++rank) {
    const RankJournal& journal = run.journals->at(rank);
    for (const ResultEntry& file : journal.results) {
      if (file.written_at != evaluation.update_in(journal) || !paths.insert(file.path).second) continue;
      Saved& group = saved[parse_line(file.path).form];
      const bool repeats_heading = !group.rows.empty() && !file.rows.empty() && file.rows[0] == group.rows[0];
      group.rows.insert(group.rows.end(), file.rows.begin() + (repeats_heading ? 1 : 0), file.rows.end());
      group.files.push_back(file);
    }
  }
  return saved;
}

class OutputCheck {
 public:
  OutputCheck(Loop& loop, EvaluationRuns& runs, const Evaluation& evaluation)
      : loop_(loop), runs_(runs), evaluation_(evaluation), many_(saved(Side::ranks)), one_(saved(Side::one)) {}

  void run(std::set<std::string>& tables) {
    for (const auto& [form, got] : many_) {
      const std::string name = std::filesystem::path(got.files[0].path).filename();
      if (!got.files[0].problem.empty()) skip(name, got.files[0].problem);
      if (!one_.contains(form) || one_.at(form).rows.empty() || !got.files[0].problem.empty()) continue;
      for (const Saved* side : {&got, &one_.at(form)}) {
        for (const ResultEntry& file : side->files) {
          if (one_.at(form).rows.size() >= kFewestRowsOfTable) tables.insert(file.path);
        }
      }
      check(form, name);
    }
  }

 private:
  using Side = EvaluationRuns::Side;

  std::map<std::string, Saved> saved(Side side, bool again = false) const {
    return saved_by(runs_.run(side, again), evaluation_);
  }
  void skip(const std::string& name, const std::string& why) const {
    loop_.skipped(CheckId::outputs, fmt::format("`{}`, since {}", name, why));
  }

  // The keys may be in a file of their own.
  bool has_permuted_companion(const std::string& form) const {
    return std::ranges::any_of(many_, [&](const auto& other) {
      const auto wanted = one_.find(other.first);
      return other.first != form && wanted != one_.end() && other.second.rows.size() == many_.at(form).rows.size() &&
             other.second.rows != wanted->second.rows &&
             std::multiset(other.second.rows.begin(), other.second.rows.end()) ==
                 std::multiset(wanted->second.rows.begin(), wanted->second.rows.end()) &&
             saved(Side::scrambled)[other.first].rows == wanted->second.rows;
    });
  }

  void check(const std::string& form, const std::string& name) const {
    using enum TableDifference::Kind;
    const Saved& got = many_.at(form);
    const Saved& wanted = one_.at(form);
    const auto held = [&] {
      loop_.held(CheckId::outputs, fmt::format("the {} rows of `{}`, against one GPU", got.rows.size(), name));
    };
    if (tables_agree(wanted.rows, got.rows)) return held();
    const std::vector<const OrderEntry*> orders = orders_of(loop_.ranks(), evaluation_);
    if (!loop_.ranks()[0].cuts.empty()) return skip(name, "the batches were cut down");
    if (runs_.fill_unlike_data(evaluation_))
      return skip(name, "the evaluation is long, and each rank has a data set of its own for it");
    if (!runs_.can_scramble()) return skip(name, "the evaluation cannot be told from the training");
    const Table scrambled = saved(Side::scrambled)[form].rows;
    if (scrambled == wanted.rows) return;
    const Columns columns = classify_columns(wanted.rows, saved(Side::one, true)[form].rows, scrambled);
    // A line for each batch is a log, and there are fewer where the batches are larger.
    const Table dealt = saved(Side::dealt)[form].rows;
    if (columns.results.empty() || (!dealt.empty() && dealt.size() < wanted.rows.size())) return;
    if (orders.size() > 1 && !have_same_dataset(loop_.ranks(), orders[0]->dataset) &&
        orders[0]->rows < orders[0]->size && orders[0]->size == orders[1]->size)
      return skip(name, "the ranks evaluate on data sets that differ");
    const auto is_ascending = [](const OrderEntry* order) {
      // Padding begins again at the first rows.
      return order->indices.size() < 2 ||
             std::is_sorted(order->indices.begin(), order->indices.begin() + (std::ssize(order->indices) + 1) / 2);
    };
    const bool is_in_parts = got.files.size() > wanted.files.size();
    const std::optional<TableDifference> difference =
        compare_tables(wanted.rows, got.rows, columns, !is_in_parts && std::ranges::all_of(orders, is_ascending));
    if (!difference || (difference->kind == order && !difference->has_keys && has_permuted_companion(form)))
      return held();
    // A table of figures, such as a mean of the batches' means, may depend on the batches' sizes.
    if (difference->kind == values && !compare_tables(dealt, got.rows, columns, true)) return held();
    if (is_in_parts && difference->kind == extra_rows)
      return skip(name, "the ranks save parts, which may be joined later");
    if (difference->kind == values && orders.empty())
      return skip(name, "the evaluation has no loader, and may draw its rows");
    report(got.files[0], name, *difference);
  }

  void report(const ResultEntry& file, const std::string& name, const TableDifference& difference) const {
    using enum TableDifference::Kind;
    const char* what = difference.kind == missing_rows ? "lacks rows"
                       : difference.kind == extra_rows ? "has rows more than once"
                       : difference.kind == values     ? "has other results than on one GPU"
                       : difference.has_keys           ? "has results beside the wrong keys"
                                                       : "has its rows in another order, and no keys to tell";
    Finding finding{
        .code = kOutputMismatch.name(),
        .message = fmt::format("`{}` {}", name, what),
        .where = file.site,
        .subject = name,
        .evidence = {difference.example, "both have the same weights, and the results move with those"},
        .fix =
            difference.kind == missing_rows
                ? "gather the results of all ranks before you save, or evaluate the whole data set on one"
                : "carry each row's index along with its result, gather both, and then sort by it and drop the repeats",
        .batch = evaluation_.update};
    const CollectiveEntry* gather = last_gather(loop_.ranks()[0], evaluation_);
    if (gather != nullptr && difference.kind != missing_rows) finding.where = gather->site;
    if (finding.where != file.site) finding.related.push_back({file.site, "it is saved here"});
    loop_.report(CheckId::outputs, finding);
  }

  Loop& loop_;
  EvaluationRuns& runs_;
  Evaluation evaluation_;
  const std::map<std::string, Saved> many_;
  const std::map<std::string, Saved> one_;
};

}  // namespace

std::set<std::string> check_outputs(Loop& loop, EvaluationRuns& runs, const std::vector<Evaluation>& evaluations) {
  std::set<std::string> tables;
  for (const Evaluation& evaluation : evaluations) OutputCheck(loop, runs, evaluation).run(tables);
  return tables;
}

}  // namespace dpcheck
