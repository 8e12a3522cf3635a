// The numbers that a script writes after it has evaluated, against those that it writes on one GPU. Which of them come
// from the evaluation is found by giving that other weights.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/judge/figures.h"
#include "supervisor/judge/script_steps.h"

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

  bool agrees_with(const Figure& other) const { return numbers_agree(text, other.text); }
};

// By the line without its numbers, the lines like it before, and the place in the line.
using Figures = std::map<std::tuple<std::string, int, int>, Figure>;

// What is written while an evaluation is still under way is a running figure of one rank's, and is left out.
Figures figures_of(const RankNotes& notes, int step) {
  Figures figures;
  std::map<std::string, int> counts;
  std::string line;
  Location evaluated;
  for (const TextNote& note : notes.texts) {
    if (note.step != step) continue;
    if (note.evaluates) {
      if (note.site.known()) evaluated = note.site;
      figures.clear();
      counts.clear();
      line.clear();
    }
    for (const char letter : evaluated.known() ? note.text : "") {
      if (letter != '\n' && letter != '\r') {
        line += letter;
        continue;
      }
      const auto [form, numbers] = parse_line(line);
      for (int place = 0; place < std::ssize(numbers); ++place)
        figures[{form, counts[form], place}] = {numbers[place], line, note.site, evaluated};
      ++counts[form];
      line.clear();
    }
  }
  return figures;
}

class MetricCheck {
 public:
  MetricCheck(Loop& loop, const Trial& matched, int step)
      : loop_(loop), step_(step), many_(with_steps(matched, step + 1)) {
    many_.probes = {Probe::printed};
    many_.plan = {};
    std::erase_if(many_.repairs, [](const Repair& repair) { return repair.name == repair::kWeighTerm.name; });
    // Each rank's own running statistics are a finding of their own.
    if (loop.runner.run(loop.runner.watched()).any(&Observation::used_batch_statistics))
      many_.repairs.insert(repair::kFreezeNorms);
    one_ = {.strategy = many_.strategy,
            .devices = many_.devices,
            .precision = many_.precision,
            .batches = many_.batches,
            .repairs = many_.reference_repairs(),
            .probes = many_.probes,
            .feed = many_.feed};
    own_ = one_;
    own_.feed.own_evaluation = true;
  }

  void run() {
    const TrialRun many = loop_.runner.run(many_);
    const TrialRun own = loop_.runner.run(own_);
    if (many.failure || own.failure || matching_steps(own, many) < step_ || many.notes->empty() || own.notes->empty())
      return loop_.skipped(
          CheckId::metrics,
          "what the script reports of its evaluation, since one GPU does not get there with the same rows");
    written_ = figures_of(many.notes->front(), step_);
    const Figures wanted = figures_of(own.notes->front(), step_);
    if (written_.empty())
      return loop_.skipped(CheckId::metrics,
                           "the evaluation's results, of which no figure is printed, written or given to a scheduler");
    Figures wrong = unlike(wanted);
    if (!wrong.empty() && draws_its_rows())
      return loop_.skipped(CheckId::metrics,
                           "what the script reports of its evaluation, since that draws its rows at random");
    if (!wrong.empty() && !keep_evaluated(wrong, wanted, own)) return;
    if (wrong.empty())
      return loop_.held(CheckId::metrics, "the figures that follow the first evaluation, against one GPU");
    // With the ranks' own batches, one GPU has their padding too, and their batches' sizes.
    const Figures dealt = figures(one_);
    const auto [key, figure] = *std::ranges::min_element(wrong, {}, [&](const auto& one) {
      return dealt.contains(one.first) && one.second.agrees_with(dealt.at(one.first));
    });
    const bool only_dealing = dealt.contains(key) && figure.agrees_with(dealt.at(key));
    if (only_dealing && is_padded() && is_partial())
      loop_.not_checked("what the sampler's padding adds to the evaluation, since only a part of that was run");
    if (only_dealing && (!is_padded() || is_partial()))
      return loop_.held(CheckId::metrics,
                        "the figures that follow the first evaluation, against one GPU with the same batches");
    // Then one GPU has read other rows by itself, and the ranks may rightly have dropped their sampler's padding.
    if (is_partial() && (!dealt.contains(key) || (is_padded() && gathers())))
      return loop_.skipped(CheckId::metrics,
                           "what the script reports of its evaluation, since only a part of that was run");
    report(figure, is_partial() ? dealt.at(key) : wanted.at(key), only_dealing);
  }

 private:
  Figures figures(const Trial& trial) const {
    const TrialRun run = loop_.runner.run(trial);
    return run.failure || run.notes->empty() ? Figures() : figures_of(run.notes->front(), step_);
  }

  // A script may write a rank's own figure beside the right one.
  Figures unlike(const Figures& wanted) const {
    Figures wrong;
    for (const auto& [key, figure] : wanted) {
      const auto has_it = [&, &right = figure](const auto& one) {
        return one.second.text == right.text && right.text.size() > 4;
      };
      if (written_.contains(key) && !written_.at(key).agrees_with(figure) && std::ranges::none_of(written_, has_it))
        wrong[key] = written_.at(key);
    }
    return wrong;
  }

  // Keeps the figures that move with the evaluation's weights, and only with them, unlike a time or a training loss.
  bool keep_evaluated(Figures& wrong, const Figures& wanted, const TrialRun& own) const {
    Trial scrambled = own_.with(repair::kScrambleEvaluation);
    const TrialRun changed = loop_.runner.run(scrambled);
    const auto same_gradients = [&](int step) {
      return changed.ranks[0].steps[step].digests == own.ranks[0].steps[step].digests;
    };
    if (changed.failure || matching_steps(own, changed) < step_ ||
        !std::ranges::all_of(std::views::iota(0, step_), same_gradients)) {
      loop_.skipped(CheckId::metrics,
                    "what the script reports of its evaluation, since that cannot be told from its training");
      return false;
    }
    const Figures moved = figures_of(changed.notes->front(), step_);
    std::erase_if(wrong, [&](const auto& one) {
      return !moved.contains(one.first) || moved.at(one.first).text == wanted.at(one.first).text;
    });
    for (auto [trial, first] : {std::pair(own_, &wanted), std::pair(scrambled, &moved), std::pair(many_, &written_)}) {
      trial.reseed = 1;
      const Figures again = wrong.empty() ? Figures() : figures(trial);
      std::erase_if(wrong, [&, &before = *first](const auto& one) {
        return !again.contains(one.first) || again.at(one.first).text != before.at(one.first).text;
      });
    }
    return true;
  }

  // Without a loader, and with more draws than a step of training has. One GPU then takes another sample.
  bool draws_its_rows() const {
    const RankNotes& seen = loop_.ranks()[0];
    std::vector<int64_t> counts(seen.updates.size() + 1);
    for (const DrawNote& draw : seen.draws) counts.at(std::max(draw.step, 0)) += draw.count;
    const int64_t usual = step_ < std::ssize(seen.updates) ? *std::min_element(counts.begin(), counts.end() - 1) : 0;
    return std::ranges::count(seen.evaluating, step_, &Note::step) == 0 && counts.at(step_) > usual;
  }

  // That rank's order for the pass that the first rank evaluates; null if there is none.
  const OrderNote* evaluated_order(const RankNotes& notes) const {
    const std::vector<PassNote>& passes = loop_.ranks()[0].evaluating;
    const auto pass = std::ranges::find(passes, step_, &Note::step);
    return pass == passes.end() ? nullptr : order_of(notes, pass->dataset, pass->number);
  }

  std::vector<int64_t> evaluated_rows(int64_t& size) const {
    std::vector<int64_t> rows;
    for (const RankNotes& notes : loop_.ranks()) {
      const OrderNote* order = evaluated_order(notes);
      if (order == nullptr) continue;
      rows.push_back(std::ssize(order->indices));
      size = order->size;
    }
    return rows;
  }

  bool is_padded() const {
    int64_t size = 0;
    const std::vector<int64_t> rows = evaluated_rows(size);
    const int64_t total = std::reduce(rows.begin(), rows.end());
    return total > size && total < 2 * size;
  }

  bool is_partial() const {
    const RankNotes& seen = loop_.ranks()[0];
    const OrderNote* order = evaluated_order(seen);
    return !seen.cuts.empty() || (order != nullptr && order->shortened);
  }

  bool gathers() const {
    return std::ranges::any_of(loop_.ranks()[0].collectives, [&](const CollectiveNote& call) {
      return call.step == step_ && call.operation.find("gather") != std::string::npos;
    });
  }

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
                    .batch = step_};
    for (const Note& method : loop_.ranks()[0].evaluated_in) {
      if (method.step == step_ && loop_.ranks()[0].roots.front().site == figure.evaluated) finding.where = method.site;
    }
    if (figure.written != finding.where) finding.related.push_back({figure.written, "it is reported here"});
    if (figure.written == finding.where && figure.evaluated != finding.where)
      finding.related.push_back({figure.evaluated, "each rank evaluates its own share here"});
    const Figures whole = figures(many_.with(repair::kWholeBatches));
    const bool mended = std::ranges::any_of(
        whole, [&](const auto& one) { return one.second.written == figure.written && one.second.text == wanted.text; });
    loop_.report(CheckId::metrics, finding,
                 mended ? "with the rows of all ranks on each, the figure is one GPU's" : "");
  }

  Loop& loop_;
  int step_;
  Trial many_;
  Trial one_;  // evaluates on the ranks' batches
  Trial own_;  // and this on its own
  Figures written_;
};

}  // namespace

void check_metrics(Loop& loop, const Trial& matched) {
  // A call without gradients in every step is a part of training, and so is not the first to look at.
  const RankNotes& seen = loop.ranks()[0];
  std::map<int, int> calls;
  for (const TextNote& note : seen.texts) calls[note.step] += note.evaluates ? 1 : 0;
  const int usual = std::ssize(calls) >= std::ssize(seen.updates) && calls.size() > 2
                        ? std::ranges::min(calls | std::views::values)
                        : 0;
  std::erase_if(calls, [&](const auto& counted) { return counted.second <= usual; });
  if (calls.empty()) return;
  if (matched.feed.reference_ranks > 1)
    return loop.skipped(CheckId::metrics, "what the script reports of its evaluation, since it refuses one GPU");
  const int step =
      calls.size() > 1 && calls.begin()->first == 0 ? std::next(calls.begin())->first : calls.begin()->first;
  if (step > common_updates(loop.ranks()) || (loop.failure() && loop.failure()->step <= step))
    return loop.skipped(CheckId::metrics,
                        "what the script reports of its evaluation, which the ranks do not reach together");
  MetricCheck(loop, matched, step).run();
}

}  // namespace dpcheck
