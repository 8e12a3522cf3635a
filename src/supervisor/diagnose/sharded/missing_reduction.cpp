// A sum over ranks that is missing, made twice, or made over the wrong group: put one in, or change one.
#include <fmt/format.h>

#include <ranges>

#include "supervisor/diagnose/sharded/forward_trace.h"

namespace dpcheck {

const Code kMissingReduction({.name = "missing-reduction", .place = 232, .text = R"entry(
A partial result is used as the whole, or is summed twice or over the wrong group.

Under tensor parallelism, a layer that is cut along its inputs gives each rank one term of its output. A layer that is
cut along its outputs gives each rank one term of its input's gradient. Nothing fails if those are not summed, and the
loss may hardly show it.

Sum each once, over the ranks that share the layer, and add a bias after the sum. Average gradients only over the ranks
that hold the same shard.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist

 dist.init_process_group("nccl")
 rank, world = dist.get_rank(), dist.get_world_size()
 torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
 torch.manual_seed(0)
 model = torch.nn.Linear(8, 2, bias=False)
 model.weight.data = model.weight.data.chunk(world, 1)[rank].cuda()
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for batch in torch.randn(2, 4, 8).cuda():
     optimizer.zero_grad()
     output = model(batch.chunk(world, 1)[rank])
+    dist.all_reduce(output)
     output.tanh().mean().backward()
     optimizer.step()
)entry"});

namespace {

using State = SpreadValue::State;

constexpr int kMostSums = 4;
constexpr size_t kMostCandidates = 24;

struct Candidate {
  std::set<Repair> repairs;
  Finding finding;
};
using Candidates = std::vector<Candidate>;

void offer(Candidates& candidates, std::set<Repair> repairs, Finding finding) {
  finding.code = kMissingReduction.name();
  if (!repairs.empty() && std::ranges::count(candidates, repairs, &Candidate::repairs) == 0)
    candidates.push_back({std::move(repairs), std::move(finding)});
}

Repair sum_at(const SpreadOperator& op, RepairKind kind, size_t ordinal, std::pair<int, int> group) {
  return Repair(kind, op.signature, {op.where.file, op.where.line}).by(ordinal, group.first, group.second);
}

// A partial value may rightly pass through linear operators, so the fault is where one makes a result wrong.
void offer_forward_sums(Candidates& candidates, const ForwardTrace& trace, std::pair<int, int> group) {
  const SpreadOperator* source = nullptr;
  int users = 0;
  for (const SpreadOperator& op : trace.operators) {
    const bool is_first = &op == trace.first_wrong();
    if (op.gives(State::wrong) && (op.takes(State::partial) || is_first) && ++users > 2) return;
    if (op.gives(State::partial) && !op.takes(State::partial)) source = &op;
    if (!op.gives(State::wrong)) continue;
    const auto missing = [&](const SpreadOperator& at) {
      return Finding{.message = fmt::format("each rank has only one term of what `{}` {}, and uses it as the whole",
                                            at.name(), &at == &op ? "takes" : "gives"),
                     .where = at.where,
                     .evidence = {"the ranks' values add up to one GPU's"},
                     .fix =
                         "all_reduce it over the ranks that share the layer, with a backward that passes the gradient "
                         "on unchanged",
                     .repair = "that value summed over the ranks"};
    };
    if (source != nullptr && op.takes(State::partial) && source->results[0].copies == group.first)
      offer(candidates, {sum_at(*source, repair::kSumResult, 0, group)}, missing(*source));
    for (size_t place = 0; place < op.arguments.size(); ++place) {
      const SpreadValue& value = op.arguments[place];
      if (value.state == State::partial && value.copies == group.first)
        offer(candidates, {sum_at(op, repair::kSumArgument, place, group)}, missing(op));
      if (value.state != State::right || value.copies < group.first || (!is_first && !op.takes(State::partial)))
        continue;
      offer(candidates, {sum_at(op, repair::kCountOnce, place, group)},
            {.message = fmt::format("`{}` adds a whole value to each rank's term, so the sum counts it {} times",
                                    op.name(), group.first),
             .where = op.where,
             .fix = "add the bias, or the residual, after the all_reduce",
             .repair = "that value counted once"});
    }
  }
}

// Where a whole activation enters an operator with a sharded result, its gradient is partial. Such layers often share
// the function that should sum it.
void offer_backward_sums(Candidates& candidates, const ForwardTrace& trace, std::pair<int, int> group) {
  std::vector<std::pair<Repair, const SpreadOperator*>> entries;
  for (const SpreadOperator& op : trace.operators) {
    for (size_t place = 0; !op.results.empty() && place < op.arguments.size(); ++place) {
      const SpreadValue& value = op.arguments[place];
      const bool is_cut =
          op.results[0].copies < value.copies || (op.gives(State::partial) && !op.takes(State::partial));
      if (value.is_activation && value.state == State::right && value.copies == group.first && is_cut)
        entries.emplace_back(sum_at(op, repair::kSumGradient, place, group), &op);
    }
  }
  for (const int reach : {0, 1, 2}) {
    for (const auto& [own, op] : entries) {
      std::set<Repair> repairs;
      for (const auto& [other, at] : entries) {
        if (reach == 0 || (reach == 1 ? at->where.function == op->where.function : other == own)) repairs.insert(other);
      }
      offer(candidates, repairs,
            {.message = fmt::format("the gradient of the input of this sharded `{}` is never summed over the ranks",
                                    op->name()),
             .where = op->where,
             .evidence = {"the forward pass is right, and the layers before it get only one rank's term"},
             .fix = "pass the input through a function that changes nothing in forward, and all-reduces in backward",
             .repair = "that gradient summed over the ranks"});
    }
  }
}

void offer_other_groups(Candidates& candidates, const FailedTrial& given, bool in_forward) {
  const std::vector<RankJournal>& first_run = first_run_of(given);
  std::vector<std::pair<int, int>> groups = layout_of(given).groups;
  groups.insert(groups.begin(), {1, 0});
  for (const RankJournal& journal : {first_run.front(), first_run.back()}) {
    for (const CollectiveEntry& call : journal.collectives) {
      const bool is_scalar = call.arguments.starts_with("1 x ");
      if (call.step != given.step() || call.operation != "all_reduce" ||
          (in_forward ? call.in_backward : is_scalar && !call.in_backward))
        continue;
      for (const auto& [size, stride] : groups) {
        for (const bool keeps_mean : {true, false}) {
          if (size == call.ranks && !keeps_mean) continue;
          const bool is_needless = size == 1 && !keeps_mean;
          offer(candidates,
                {Repair(repair::kRegroup, "", {call.site.file, call.site.line})
                     .by(call.ranks, call.in_backward, size, stride, keeps_mean, 0)},
                {.message = is_needless
                                ? fmt::format("this all_reduce{} sums a value that is whole already",
                                              call.in_backward ? ", in backward," : "")
                                : fmt::format("this all_reduce runs over the wrong group, of {} ranks", call.ranks),
                 .where = call.site,
                 .fix = is_needless ? "leave it out; after a sum in forward, every rank has the whole gradient"
                                    : "reduce activations over the ranks that share the layer, and gradients over "
                                      "those that hold the same shard",
                 .repair = size == 1 ? "that all_reduce left out"
                                     : fmt::format("that all_reduce over groups of {} ranks, {} apart", size, stride)});
        }
      }
    }
  }
}

// One line may reduce every gradient, also of weights that the ranks hold different parts of, such as experts.
void offer_to_spare_shards(Candidates& candidates, const FailedTrial& given) {
  const std::vector<JudgedTensor>& differences = given.outcome.differences;
  for (const CollectiveEntry& call : first_run_of(given).front().collectives) {
    if (call.step != given.step() || call.operation != "all_reduce" || call.in_call) continue;
    const auto is_reduced = [&](const JudgedTensor& one) {
      return one.error.role == TensorRole::gradient &&
             call.arguments.starts_with(fmt::format("{} x ", one.error.elements / call.ranks));
    };
    const auto first = std::ranges::find_if(differences, is_reduced);
    if (first == differences.end()) continue;
    std::set<Repair> repairs;
    for (const JudgedTensor& one : differences)
      repairs.insert(Repair(repair::kRegroup, "", {call.site.file, call.site.line})
                         .by(call.ranks, call.in_backward, 1, 0, false, one.error.elements / call.ranks));
    offer(
        candidates, repairs,
        {.message = fmt::format("this all_reduce adds up the gradients of different parts of `{}`", first->error.name),
         .where = call.site,
         .subject = first->error.name,
         .fix = "leave out the weights of which each rank holds another part, such as experts; under DDP, list them "
                "in `_ddp_params_and_buffers_to_ignore`",
         .repair = "those gradients left out of it"});
  }
}

Candidates candidates_for(const FailedTrial& given, const ForwardTrace& trace) {
  Candidates candidates;
  for (const std::pair<int, int>& group : layout_of(given).groups)
    (trace.count_wrong() > 0 ? offer_forward_sums : offer_backward_sums)(candidates, trace, group);
  if (trace.count_wrong() == 0) offer_to_spare_shards(candidates, given);
  offer_other_groups(candidates, given, trace.count_wrong() > 0);
  if (candidates.size() > kMostCandidates) candidates.resize(kMostCandidates);
  return candidates;
}

// Each sum must leave fewer operators wrong, or then fewer gradients, and the last must leave none.
std::optional<Diagnosis> mend_sums(const FailedTrial& given) {
  const auto distance = [](const ForwardTrace& trace) {
    return std::pair(trace.count_wrong(), trace.outcome.differences.size());
  };
  ForwardTrace trace = trace_forward(given, given.trial);
  Diagnosis diagnosis{.repaired = given.trial};
  Trial trial = given.trial;
  for (int round = 0; round < kMostSums; ++round) {
    std::optional<std::pair<Candidate, ForwardTrace>> best;
    Candidates candidates = candidates_for(given, trace);
    // Some operators are wrong and do no harm, as a lookup of words that another rank owns.
    if (ForwardTrace as_if_right = trace; trace.count_wrong() > 0 && trace.operators.back().gives(State::right)) {
      std::erase_if(as_if_right.operators, [](const SpreadOperator& op) { return op.gives(State::wrong); });
      candidates = candidates_for(given, as_if_right);
    }
    for (const Candidate& candidate : candidates) {
      Trial changed = trial;
      changed.repairs.insert(candidate.repairs.begin(), candidate.repairs.end());
      if (changed == trial) continue;
      ForwardTrace after = trace_forward(given, changed);
      if (after.outcome.raises() ||
          (!after.outcome.agrees() && distance(after) >= distance(best ? best->second : trace)))
        continue;
      best.emplace(candidate, std::move(after));
      if (best->second.outcome.agrees()) break;
    }
    if (!best) break;
    trial.repairs.insert(best->first.repairs.begin(), best->first.repairs.end());
    diagnosis.findings.push_back(best->first.finding);
    trace = std::move(best->second);
    if (!trace.outcome.agrees()) continue;
    diagnosis.repaired = trial;
    return diagnosis;
  }
  return std::nullopt;
}

const Experiment kMendSumsExperiment(Stage::sharded, 50, mend_sums);

}  // namespace

}  // namespace dpcheck
