// The numbers that a script writes after it has evaluated, against those that it writes on one GPU. Which of them come
// from the evaluation is found by giving that other weights.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/loop/evaluation.h"
#include "supervisor/judge/figures.h"

namespace dpcheck {

const Code kMetricMismatch({.name = "metric-mismatch", .place = 257, .may_be_intended = true, .text = R"entry(
An evaluation's result is not what one GPU gives.

Each rank evaluates its own share. A figure that is printed, logged or acted on without being reduced covers rank 0's
share alone. A DistributedSampler also repeats rows to even out the shares, and those count twice.

All-reduce sums and counts, and divide afterwards. In Lightning, log with `sync_dist=True`; in Accelerate, use
`gather_for_metrics`.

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
 loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data))
 model = nn.parallel.DistributedDataParallel(nn.Linear(3, 2).cuda())
 for batch in loader:
     model(batch.cuda()).square().mean().backward()
 with torch.no_grad():
     mean = sum(model(batch.cuda()).square().mean() for batch in loader) / len(loader)
+dist.all_reduce(mean, dist.ReduceOp.AVG)
 print(f"validation loss {mean:.4f}")
)entry"});

namespace {

struct Figure {
  std::string text;
  std::string line;
  Location written;
  Location evaluated;  // the last line of the evaluation before it
};

// The key of a figure: its line's text without numbers, how many such lines came before, and its place in the line.
using Figures = std::map<std::tuple<std::string, int, int>, Figure>;

// What is written while an evaluation is still under way is a running figure of one rank's, and is left out.
Figures figures_of(const RankJournal& journal, int update, const std::set<std::string>& tables) {
  Figures figures;
  std::map<std::string, int> counts;
  std::string line;
  Location evaluated;
  for (const TextEntry& entry : journal.texts) {
    if (entry.update != update || tables.contains(entry.path)) continue;
    if (entry.evaluates) {
      if (entry.site.known()) evaluated = entry.site;
      figures.clear();
      counts.clear();
      line.clear();
    }
    for (const char letter : evaluated.known() ? entry.text : "") {
      if (letter != '\n' && letter != '\r') {
        line += letter;
        continue;
      }
      const auto [form, numbers] = parse_line(line);
      for (int place = 0; place < std::ssize(numbers); ++place)
        figures[{form, counts[form], place}] = {numbers[place], line, entry.site, evaluated};
      ++counts[form];
      line.clear();
    }
  }
  return figures;
}

class MetricCheck {
 public:
  MetricCheck(Loop& loop, EvaluationRuns& runs, const Evaluation& evaluation, const std::set<std::string>& tables)
      : loop_(loop), runs_(runs), evaluation_(evaluation), tables_(tables), written_(figures(Side::ranks)) {}

  void run() {
    const Figures wanted = figures(Side::one);
    if (written_.empty() && tables_.empty())
      return loop_.skipped(
          CheckId::metrics,
          fmt::format("the evaluation after update {}, of which no figure is printed, logged or acted on",
                      evaluation_.update));
    if (written_.empty()) return;
    if (std::ranges::none_of(written_, [&](const auto& one) { return wanted.contains(one.first); }))
      return skip("one GPU writes other lines there");
    Figures wrong = unlike(wanted);
    if (!wrong.empty() && draws_its_rows()) return skip("that draws its rows at random");
    if (!wrong.empty() && reads_other_rows()) return skip("one GPU evaluates other rows than the ranks do");
    if (!wrong.empty() && !runs_.can_scramble()) return skip("that cannot be told from its training");
    keep_evaluated(wrong, wanted);
    if (wrong.empty()) return held("");
    // When one GPU is given the ranks' batches, it also gets the sampler's padding and their batch sizes.
    const Figures dealt = figures(Side::dealt);
    const auto [key, figure] = *std::ranges::min_element(wrong, {}, [&](const auto& one) {
      return dealt.contains(one.first) && agree(one.second, dealt.at(one.first));
    });
    const bool only_dealing = dealt.contains(key) && agree(figure, dealt.at(key));
    const bool is_partial = !loop_.ranks()[0].cuts.empty();
    if (only_dealing && is_padded() && is_partial)
      loop_.not_checked("what the sampler's padding adds to the evaluation, since its batches were cut down");
    if (!only_dealing && runs_.fill_unlike_data(evaluation_) && !dealt.contains(key))
      return skip("it is long, and each rank has a data set of its own for it");
    if (only_dealing && (!is_padded() || is_partial)) return held(" with the same batches");
    // Then one GPU has read other rows by itself, and the ranks may rightly have dropped their sampler's padding.
    if (is_partial && (!dealt.contains(key) || (is_padded() && gathers()))) return skip("its batches were cut down");
    report(figure, is_partial ? dealt.at(key) : wanted.at(key), only_dealing);
  }

 private:
  using Side = EvaluationRuns::Side;

  Figures figures(Side side, bool again = false) const {
    const RankJournal& journal = runs_.journal(side, again);
    return figures_of(journal, evaluation_.update_in(journal), tables_);
  }

  // One row of padding in a long evaluation is a small share.
  bool agree(const Figure& one, const Figure& other) const {
    return numbers_agree(one.text, other.text, runs_.precision() == Precision::float64 ? 2e-6 : 1e-4);
  }

  void skip(const std::string& why) const {
    loop_.skipped(CheckId::metrics, "what the script reports of its evaluation, since " + why);
  }

  void held(const std::string& how) const {
    loop_.held(CheckId::metrics, fmt::format("the figures of the evaluation after update {}, against one GPU{}",
                                             evaluation_.update, how));
  }

  // A script may write a rank's own figure beside the right one.
  Figures unlike(const Figures& wanted) const {
    Figures wrong;
    for (const auto& [key, figure] : wanted) {
      const auto has_it = [&, &right = figure](const auto& one) {
        return one.second.text == right.text && right.text.size() > 4;
      };
      if (written_.contains(key) && !agree(written_.at(key), figure) && std::ranges::none_of(written_, has_it))
        wrong[key] = written_.at(key);
    }
    return wrong;
  }

  // Keeps the figures that move with the evaluation's weights, and only with them, unlike a time or a training loss.
  void keep_evaluated(Figures& wrong, const Figures& wanted) const {
    const Figures moved = wrong.empty() ? Figures() : figures(Side::scrambled);
    std::erase_if(wrong, [&](const auto& one) {
      return !moved.contains(one.first) || moved.at(one.first).text == wanted.at(one.first).text;
    });
    for (const auto& [side, first] :
         {std::pair(Side::one, &wanted), std::pair(Side::scrambled, &moved), std::pair(Side::ranks, &written_)}) {
      const Figures again = wrong.empty() ? Figures() : figures(side, true);
      std::erase_if(wrong, [&, &before = *first](const auto& one) {
        return !again.contains(one.first) || again.at(one.first).text != before.at(one.first).text;
      });
    }
  }

  // Whether an evaluation picks its rows at random: it has no loader, and draws more than a training step. One GPU
  // would then evaluate other rows.
  bool draws_its_rows() const {
    const RankJournal& seen = loop_.ranks()[0];
    if (std::ranges::count(seen.evaluating, evaluation_.update, &JournalEntry::update) > 0) return false;
    // After skipping no draws are noted, and a loop without a loader most likely draws there as it does in training.
    if (const int skipped = seen.course().first_skipped; skipped >= 0 && evaluation_.update >= skipped)
      return seen.epochs.empty() && !seen.draws.empty();
    std::vector<int64_t> counts(seen.updates.size() + 1);
    for (const DrawEntry& draw : seen.draws) counts.at(std::max(draw.step, 0)) += draw.count;
    const auto noted = seen.course().first_skipped < 0 ? std::ssize(seen.updates) : seen.course().first_skipped;
    const int64_t usual = evaluation_.update < noted ? *std::min_element(counts.begin(), counts.begin() + noted) : 0;
    return counts.at(evaluation_.update) > usual;
  }

  // Without a loader, as when each side takes some batches from a stream that it divides by its own count.
  bool reads_other_rows() const {
    const auto rows_of = [&](const RankJournal& journal) {
      std::set<int64_t> rows;
      for (const RowsEntry& call : journal.evaluated_rows) {
        if (call.update == evaluation_.update_in(journal)) rows.insert(call.digests.begin(), call.digests.end());
      }
      return rows;
    };
    const std::set<int64_t> alone = rows_of(runs_.journal(Side::one));
    return std::ranges::any_of(*runs_.run(Side::ranks).journals,
                               [&](const RankJournal& rank) { return !std::ranges::includes(alone, rows_of(rank)); });
  }

  bool is_padded() const {
    const std::vector<const OrderEntry*> orders = orders_of(loop_.ranks(), evaluation_);
    int64_t total = 0;
    for (const OrderEntry* order : orders) total += order->rows;
    const auto has_one_size = [&](const OrderEntry* order) { return order->size == orders[0]->size; };
    return !orders.empty() && std::ranges::all_of(orders, has_one_size) && total > orders[0]->size &&
           total < 2 * orders[0]->size;
  }

  bool gathers() const { return last_gather(loop_.ranks()[0], evaluation_) != nullptr; }

  void report(const Figure& figure, const Figure& wanted, bool is_padding) const {
    Finding finding{.code = kMetricMismatch.name(),
                    .message = fmt::format("the evaluation gives {}, and on one GPU {}", figure.text, wanted.text),
                    .where = figure.written.known() ? figure.written : figure.evaluated,
                    .evidence = {fmt::format("with {} ranks: {}", loop_.world(), figure.line),
                                 "on one GPU, with the same weights: " + wanted.line},
                    .fix = is_padding ? "the sampler repeats rows to even out the ranks' shares: drop them after "
                                        "gathering, as `gather_for_metrics` does, or shard without padding"
                                      : "all_reduce sums and counts before dividing; in Lightning, log with "
                                        "`sync_dist=True`; in Accelerate, use `gather_for_metrics`",
                    .warning = is_padding,
                    .batch = evaluation_.update};
    for (const JournalEntry& method : loop_.ranks()[0].evaluated_in) {
      if (method.update == evaluation_.update && loop_.ranks()[0].roots.front().site == figure.evaluated)
        finding.where = method.site;
    }
    if (std::ranges::count(loop_.ranks()[0].filled, evaluation_.update, &JournalEntry::update) > 0)
      finding.evidence.emplace_back(
          "on both sides one row stood for the middle of this long evaluation, so neither figure is the script's own");
    if (figure.written != finding.where) finding.related.push_back({figure.written, "it is reported here"});
    if (figure.written == finding.where && figure.evaluated != finding.where)
      finding.related.push_back({figure.evaluated, "each rank evaluates its own share here"});
    const Figures whole = figures(Side::whole_batches);
    const bool mended = std::ranges::any_of(
        whole, [&](const auto& one) { return one.second.written == figure.written && one.second.text == wanted.text; });
    loop_.report(CheckId::metrics, finding,
                 mended ? "with the rows of all ranks on each, the figure is one GPU's" : "");
  }

  Loop& loop_;
  EvaluationRuns& runs_;
  Evaluation evaluation_;
  const std::set<std::string>& tables_;
  Figures written_;
};

}  // namespace

void check_metrics(Loop& loop, EvaluationRuns& runs, const Evaluation& evaluation,
                   const std::set<std::string>& tables) {
  MetricCheck(loop, runs, evaluation, tables).run();
}

}  // namespace dpcheck
