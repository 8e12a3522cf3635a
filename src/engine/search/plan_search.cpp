// Repair search: cut one call in other ways, until its shards give what the whole call gives.
#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>

#include "engine/search/cut_options.h"
#include "engine/search/experiments.h"
#include "engine/search/join_options.h"
#include "engine/strategies/data_parallel.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostCombinations = 96;  // for each guess at the rows
constexpr std::chrono::seconds kLeastTime{10};
constexpr int kWholeCallsOfTime = 40;

// Every choice of one option for each argument whose places in their lists add up to `budget`.
void combine(const std::vector<CutOptions>& all, size_t next, size_t budget, SplitPlan& plan,
             std::vector<SplitPlan>& plans) {
  if (plans.size() >= kMostCombinations) return;
  if (next == all.size()) {
    if (budget == 0) plans.push_back(plan);
    return;
  }
  const auto& [path, options] = all[next];
  for (size_t choice = 0; choice < std::min(options.size(), budget + 1); ++choice) {
    if (const std::optional<Cut>& cut = options[choice]) plan.cuts[path] = *cut;
    combine(all, next + 1, budget - choice, plan, plans);
    plan.cuts.erase(path);
  }
}

class CallSearch {
 public:
  CallSearch(const TrialContext& context, Model& model, const Value& arguments, int shards)
      : context_(context),
        model_(model),
        arguments_(arguments),
        devices_(shards, context.device()),
        restore_(model_.save_state()) {
    const auto began = Clock::now();
    context.widths.begin(Widths::Mode::note);
    whole_ = forward_whole(model, copy_of_arguments(), context.device());
    restore_();
    deadline_ = Clock::now() + kLeastTime + kWholeCallsOfTime * (Clock::now() - began);
  }

  PlanSearch run() {
    SplitPlan own;
    Match best = attempt(own);
    SplitPlan best_plan = own;
    const std::vector<SplitPlan> cuts = best == Match::exact ? std::vector<SplitPlan>() : plausible_cuts();
    // Rows that do not interact can be cut along other axes too, which would hide a width that comes from the shard.
    for (SplitPlan plan : cuts) {
      if (best == Match::exact || !plan.cuts.empty() || plan.rows_axis != model_.split_axis()) continue;
      plan.whole_widths = true;
      if (attempt(plan) == Match::exact && context_.widths.first_narrow().known())
        std::tie(best, best_plan) = std::pair(Match::exact, plan);
    }
    // Plain cuts first, and the filler that would hide the most faults last.
    const std::vector<std::pair<Filler, bool>> variants{{Filler::none, false},  {Filler::none, true},
                                                        {Filler::pair, false},  {Filler::longest, false},
                                                        {Filler::whole, false}, {Filler::whole, true}};
    for (const auto& [filler, whole_widths] : variants) {
      for (SplitPlan plan : cuts) {
        if (best == Match::exact || Clock::now() > deadline_) break;
        plan.filler = filler;
        plan.whole_widths = whole_widths;
        if (const Match match = attempt(plan); match > best) std::tie(best, best_plan) = std::pair(match, plan);
      }
    }
    if (best != Match::none) report(simplify(best_plan, best), best);
    context_.widths.begin(Widths::Mode::watch);
    return result_;
  }

 private:
  // The model may change its arguments in place.
  Value copy_of_arguments() const {
    return map_tensors(arguments_, [](const at::Tensor& tensor) { return tensor.clone(); });
  }

  std::vector<SplitPlan> plausible_cuts() const {
    std::vector<SplitPlan> all;
    for (SplitPlan guess : row_guesses(arguments_, model_.split_axis())) {
      const int64_t rows = planned_rows(arguments_, guess, model_.split_axis());
      const std::vector<CutOptions> options = cut_options(arguments_, rows, model_.split_axis());
      std::vector<SplitPlan> plans;
      for (size_t budget = 0; budget < 5; ++budget) combine(options, 0, budget, guess, plans);
      all.insert(all.end(), plans.begin(), plans.end());
    }
    return all;
  }

  // Giving every replica everything would agree, and prove nothing.
  bool cuts_something(const Split& split, SplitPlan plan) const {
    const bool filled = std::exchange(plan.filler, Filler::none) != Filler::none;
    const std::vector<Value> shards =
        filled ? split_by_plan(arguments_, plan, devices_, model_.split_axis()).shards : split.shards;
    return shards.size() > 1 && count_elements(shards.back()) < count_elements(arguments_);
  }

  // Fills in the plan's joins.
  Match attempt(SplitPlan& plan) {
    plan.joins.clear();
    context_.widths.begin(plan.whole_widths ? Widths::Mode::force : Widths::Mode::watch);
    Match match = Match::none;
    try {
      const bool wrappers_own = plan.rows_from.empty();
      Split split =
          wrappers_own ? split_like_wrapper() : split_by_plan(copy_of_arguments(), plan, devices_, model_.split_axis());
      if ((wrappers_own && split.shards.size() == 1) || cuts_something(split, plan)) {
        match = find_joins(whole_, forward_in_series(model_, split.shards), split, context_.device(),
                           model_.split_axis(), plan.joins);
      }
    } catch (const std::exception&) {
      match = Match::none;  // a plan under which the model raises is simply not the one
    }
    restore_();
    return proves_nothing(plan) ? Match::none : match;
  }

  // Both sides of a matrix product can be cut along their inner axis and the parts summed, but no rows lie there.
  // Nor has a cut any rows in it if every replica still returns the whole result.
  bool proves_nothing(const SplitPlan& plan) const {
    bool sums_tensors = false;
    bool all_same = true;
    visit(whole_, "output", [&](const Value& value, const std::string& path) {
      const auto join = plan.joins.find(path);
      const Join::How how = join == plan.joins.end() ? Join::How::rows : join->second.how;
      sums_tensors = sums_tensors || (how == Join::How::sum && value.has_tensor() && value.tensor.dim() > 1);
      all_same = all_same && (how == Join::How::same || (!value.has_tensor() && how != Join::How::list));
    });
    return (sums_tensors || all_same || cuts_only_features(plan)) && !plan.cuts.empty();
  }

  // A square input has as many features as rows by chance, and whatever mixes its rows leaves its columns apart.
  bool cuts_only_features(const SplitPlan& plan) const {
    return std::ranges::all_of(plan.cuts, [&](const auto& named) {
      const auto& [path, cut] = named;
      const Value& value = *find(arguments_, path);
      return cut.how == Cut::How::rows && !cut.hidden && value.kind == Value::Kind::tensor &&
             value.tensor.is_floating_point() && cut.axis == value.tensor.dim() - 1 && cut.axis > model_.split_axis() &&
             value.tensor.size(cut.axis) == value.tensor.size(model_.split_axis());
    });
  }

  // A subclass of the wrapper may have a scatter of its own.
  Split split_like_wrapper() const {
    Split split = split_by_plan(arguments_, {}, devices_, model_.split_axis());
    split.shards = model_.scatter(copy_of_arguments(), devices_);
    TORCH_CHECK(split.shards.size() == split.layout.size());
    return split;
  }

  // Drops every change that the agreement does not need.
  SplitPlan simplify(SplitPlan plan, Match needed) {
    const auto keep_if_enough = [&](SplitPlan simpler) {
      if (simpler != plan && attempt(simpler) >= needed) plan = std::move(simpler);
    };
    for (const auto& [path, cut] : std::map(plan.cuts)) {
      SplitPlan simpler = plan;
      simpler.cuts.at(path).rebase = false;
      keep_if_enough(simpler);
      simpler = plan;
      simpler.cuts.erase(path);
      keep_if_enough(simpler);
    }
    return plan;
  }

  void report(SplitPlan plan, Match match) {
    if (plan.whole_widths || plan.filler == Filler::longest) {
      SplitPlan widened = plan;
      widened.filler = Filler::none;
      widened.whole_widths = true;
      attempt(widened);
      result_.narrow = context_.widths.first_narrow();
    }
    result_.found = true;
    result_.exact = match == Match::exact;
    for (auto& [path, cut] : plan.cuts) {
      result_.seen[path] = describe_shards(path);
      if (cut.how != Cut::How::share) continue;
      // What has an entry for each row is no flat table, even if the index names every entry once.
      std::string index = find_row_index(arguments_, path, plan);
      if (index.empty()) index = cut.table.guide = find_owning_index(arguments_, path);
      if (index.empty()) continue;
      result_.indexed_by[path] = index;
      result_.seen[index] = describe_shards(index);
    }
    std::string object = "?";
    visit(whole_, "output", [&](const Value& value, const std::string& path) {
      const auto join = plan.joins.find(path);
      if (join == plan.joins.end()) return;
      const bool on_cpu = value.has_tensor() && value.tensor.is_cpu();
      result_.seen[path] = describe(value) + (on_cpu ? ", on the CPU" : "");
      if (value.kind == Value::Kind::object && !path.starts_with(object)) object = path;
      join->second.gatherable = value.kind == Value::Kind::tensor && !on_cpu && !path.starts_with(object);
      if (join->second.gatherable && join->second.reduces()) result_.reductions.insert(plan.joins.extract(join));
    });
    result_.plan = std::move(plan);
  }

  std::string describe_shards(const std::string& path) const {
    const Value& whole = *find(arguments_, path);
    std::vector<std::string> parts;
    if (whole.kind == Value::Kind::tensor && whole.tensor.dim() > model_.split_axis()) {
      for (const at::Tensor& chunk : whole.tensor.chunk(std::ssize(devices_), model_.split_axis())) {
        parts.push_back(fmt::format("replica {} gets {}", parts.size(), describe(chunk)));
      }
    }
    return describe(whole) +
           (parts.empty()
                ? ""
                : fmt::format("; {}", fmt::join(parts.begin(),
                                                parts.begin() + std::min<ptrdiff_t>(std::ssize(parts), 2), ", ")));
  }

  const TrialContext& context_;
  Model& model_;
  const Value& arguments_;
  std::vector<c10::Device> devices_;
  std::function<void()> restore_;
  Value whole_;
  Clock::time_point deadline_;
  PlanSearch result_;
};

}  // namespace

void StepSearch::before_call(const TrialContext& context, Model& model, const Value& arguments, int shards) {
  constexpr int kMostCalls = 4;
  const bool settled = calls_ > 0 && (!result_.found || !result_.plan.empty());
  if (context.log.step + 1 != std::ssize(context.trial.batches) || settled || calls_++ >= kMostCalls) return;
  const at::NoGradGuard no_grad;
  const Location call = context.log.code().here()();
  result_ = CallSearch(context, model, arguments, shards).run();
  result_.call = call;
}

PlanSearch search_plan(LoadedScenario& scenario, const SearchPlan& request) {
  const int last = static_cast<int>(request.trial.batches.size()) - 1;
  StepSearch step;
  std::optional<StepRunner> runner;
  const auto search = [&](const Value& arguments) {
    step.before_call(runner->context(), runner->model(), arguments, request.shards);
  };
  runner.emplace(scenario, request.trial, request.placement, RunOptions{.before_call = search});
  try {
    runner->start();
    for (int index = 0; index <= last; ++index) runner->step(index);
  } catch (const UserError&) {
    return {};  // the model cannot run without gradients, so nothing was learnt
  }
  return step.result();
}

}  // namespace dpcheck
