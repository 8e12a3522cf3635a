#include "supervisor/diagnose/split/split_findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

const SplitWording& wording_of(const Cut& cut, bool beside_table) {
  // The offsets or owners of a table are part of that table's fault.
  const bool is_guide = cut.target.kind == Numbering::Kind::offsets;
  if (cut.how == Cut::How::table || (is_index(cut) && is_guide && beside_table)) return kFlatTable;
  if (is_index(cut)) return kWholeBatchIndex;
  if (cut.how == Cut::How::share) return kCutWithoutRows;
  if (cut.how == Cut::How::packed) return kPackedArgument;
  if (cut.how == Cut::How::row_count) return kRowCountArgument;
  return cut.how == Cut::How::list || cut.hidden ? kNotCutByRow : kOtherSplitAxis;
}

class Collector {
 public:
  explicit Collector(const PlanSearch& search) : search_(search) {}

  SplitFinding& add(const SplitWording& wording, const std::string& path = "", const std::string& detail = "") {
    auto entry = std::ranges::find(entries_, &wording, &Entry::wording);
    if (entry == entries_.end()) entry = entries_.insert(entry, {&wording, {}, detail, {{}, search_.plan, &wording}});
    // The fields of an object are no findings of their own.
    const bool inside = !entry->paths.empty() &&
                        (path.starts_with(entry->paths.back() + ".") || path.starts_with(entry->paths.back() + "["));
    if (path.empty() || inside || std::ranges::count(entry->paths, path) > 0) return entry->found;
    entry->paths.push_back(path);
    if (const auto seen = search_.seen.find(path); seen != search_.seen.end() && entry->paths.size() <= 3) {
      entry->found.finding.evidence.push_back(fmt::format("`{}`: {}", path, seen->second));
    }
    return entry->found;
  }

  std::vector<SplitFinding> finish() {
    std::vector<SplitFinding> all;
    for (auto& [wording, paths, detail, found] : entries_) {
      Finding& finding = found.finding;
      const std::string first = paths.empty() ? "" : paths.front();
      finding.code = wording->code.name();
      finding.subject = first;
      finding.message = fmt::format(fmt::runtime(wording->message), quoted_or(first), detail);
      if (paths.size() > 1) finding.message += "; likewise " + quoted_list({paths.begin() + 1, paths.end()});
      finding.fix = fmt::format(fmt::runtime(wording->fix), quoted_list(paths), detail);
      if (finding.repair.empty())
        finding.repair = fmt::format(fmt::runtime(wording->repair), quoted_list(paths), detail);
      all.push_back(found);
    }
    return all;
  }

 private:
  struct Entry {
    const SplitWording* wording;
    std::vector<std::string> paths;
    std::string detail;
    SplitFinding found;
  };

  const PlanSearch& search_;
  std::vector<Entry> entries_;
};

}  // namespace

bool is_index(const Cut& cut) { return cut.rebase || cut.how == Cut::How::rank; }

PlanSearch search_for(const FailedTrial& given) {
  if (given.search) return *given.search;
  // BatchNorm would keep every plan from agreeing.
  Trial whole = given.on_one_gpu();
  whole.repairs.insert(repair::kFreezeNorms);
  return given.search.emplace(given.runner().experiment(SearchPlan{whole, {}, given.trial.gpus}));
}

std::vector<SplitFinding> split_findings(const PlanSearch& search, const SplitPlan& known) {
  const SplitPlan& plan = search.plan;
  Collector collector(search);
  const bool has_table =
      std::ranges::any_of(plan.cuts, [](const auto& named) { return named.second.how == Cut::How::table; });
  for (const auto& [path, cut] : plan.cuts) {
    if (known.cuts.contains(path)) continue;
    // A table that the rows only index works once every replica has all of it, but is not reported as a shared input.
    if (const auto index = search.indexed_by.find(path); index != search.indexed_by.end()) {
      SplitFinding& found = collector.add(kWholeBatchIndex, index->second);
      found.without.cuts.erase(path);
      found.finding.repair = fmt::format("all that `{}` points into given to every replica", index->second);
      if (!cut.table.guide.empty()) collector.add(kFlatTable, path, index->second).without.cuts.erase(path);
      continue;
    }
    const SplitWording& wording = wording_of(cut, has_table);
    const std::string guide = cut.how == Cut::How::table ? cut.table.guide : cut.target.guide;
    collector.add(wording, path, &wording == &kFlatTable ? guide : std::to_string(cut.axis)).without.cuts.erase(path);
  }
  if (plan.filler > known.filler && plan.filler != Filler::longest)
    collector.add(plan.filler == Filler::pair ? kLoneRow : kWholeBatchOnly).without.filler = Filler::none;
  if ((plan.whole_widths && !known.whole_widths) ||
      (plan.filler == Filler::longest && known.filler < Filler::longest)) {
    SplitFinding& narrow = collector.add(kNarrowShard);
    narrow.without.whole_widths = false;
    if (plan.filler == Filler::longest) narrow.without.filler = Filler::none;
    narrow.finding.where = search.narrow;
  }
  for (const auto& [path, join] : plan.joins) {
    if (known.joins.contains(path)) continue;
    const SplitWording& wording = !join.gatherable                    ? kUnjoinable
                                  : join.how == Join::How::interleave ? kFlattenedOutput
                                                                      : kOtherGatherAxis;
    collector.add(wording, path, std::to_string(join.axis)).without.joins.erase(path);
  }
  return collector.finish();
}

}  // namespace dpcheck
