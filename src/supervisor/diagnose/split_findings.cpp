#include "supervisor/diagnose/split_findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

// In each text, {0} is the value's name and {1} its axis or guide.
struct Wording {
  const char* code;
  const char* message;
  const char* fix;
  const char* repair;
};

constexpr Wording kIndex{"index-out-of-shard",
                         "{0} holds places in the whole batch, but each replica has only its own shard",
                         "make {0} relative to its own row and add the offsets inside forward, or compute it there",
                         "{0} renumbered for each shard"};
constexpr Wording kAxis{
    "wrong-split-axis", "the rows of {0} lie along axis {1}, and the wrapper cuts another",
    "pass {0} rows first, and transpose inside forward; if every argument has its rows there, wrap with `dim={1}`; "
    "either way, an RNN's state then needs `.contiguous()`",
    "{0} cut along axis {1}"};
constexpr Wording kUnsplit{"unsplit-input", "{0} has something for every row, but the wrapper does not cut it by row",
                           "pass {0} as tensors with their rows first, alone or in a tuple or dict", "{0} cut by row"};
constexpr Wording kShared{"shared-input-split", "{0} has no batch axis, yet the wrapper cuts it",
                          "keep {0} in a buffer, build it inside forward, or expand it to one copy for each row",
                          "{0} given whole to every replica"};
constexpr Wording kPacked{"packed-input", "{0} is a PackedSequence, whose fields the wrapper cuts as if they were rows",
                          "pass the padded tensor and its lengths, and pack inside forward",
                          "{0} unpacked, cut by row and packed again"};
constexpr Wording kTable{
    "misaligned-inputs", "{0} has entries of all rows in one run, and is not cut where the rows are",
    "pad {0} to one entry for each row, and flatten it inside forward", "{0} cut where `{1}` says that a row begins"};
constexpr Wording kRowCount{"fixed-batch-size", "{0} is the size of the whole batch, and a replica gets fewer rows",
                            "take the number of rows from an input inside forward", "{0} set to each shard's rows"};
constexpr Wording kGatherAxis{"wrong-gather-axis", "the rows of {0} lie along axis {1}, and the wrapper joins another",
                              "return {0} with its rows first, and transpose it back in the step",
                              "{0} joined along axis {1}"};
constexpr Wording kFlattened{"wrong-gather-axis",
                             "{0} has its rows flattened behind time, so joining the replicas' parts reorders it",
                             "return {0} with its batch axis, and flatten it in the step", "{0} joined step by step"};
constexpr Wording kUngatherable{
    "ungatherable-output",
    "the wrapper cannot join {0}: it joins only tensors on the GPU, alone or in tuples, lists and dicts",
    "return tensors with their rows first, and build {0} from them in the step", "{0} joined part by part"};
constexpr Wording kWidths{"shard-padded-length", "a width comes from the shard's longest row, not from the batch's",
                          "take the width from the padded input: `pad_packed_sequence(..., total_length=x.size(1))`, "
                          "masks from `x.size(1)`; divide by each row's own length",
                          "every shard as wide as the whole batch"};
constexpr Wording kOneRow{
    "small-shard", "forward breaks on a shard of one row",
    "drop the last batch with `drop_last=True`, or make forward take one row (a bare `squeeze()` and BatchNorm do not)",
    "the lone row given twice"};
constexpr Wording kWhole{"fixed-batch-size", "forward works only on as many rows as the whole batch has",
                         "take the number of rows from an input inside forward, as in `x.size(0)`",
                         "every shard filled up to the batch's size"};

const Wording& wording_of(const Cut& cut, bool beside_table) {
  // The offsets or owners of a table are part of that table's fault.
  const bool is_guide = cut.target.kind == Numbering::Kind::offsets;
  if (cut.how == Cut::How::table || (is_index(cut) && is_guide && beside_table)) return kTable;
  if (is_index(cut)) return kIndex;
  if (cut.how == Cut::How::share) return kShared;
  if (cut.how == Cut::How::packed) return kPacked;
  if (cut.how == Cut::How::row_count) return kRowCount;
  return cut.how == Cut::How::list || cut.hidden ? kUnsplit : kAxis;
}

class Collector {
 public:
  explicit Collector(const PlanSearch& search) : search_(search) {}

  SplitFinding& add(const Wording& wording, const std::string& path = "", const std::string& detail = "") {
    auto entry = std::ranges::find(entries_, &wording, &Entry::wording);
    if (entry == entries_.end()) entry = entries_.insert(entry, {&wording, {}, detail, {{}, search_.plan}});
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
      finding.code = wording->code;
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
    const Wording* wording;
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
  whole.model.freeze_norms = true;
  return given.search.emplace(given.runner().experiment(SearchPlan{whole, {}, given.trial.gpus}));
}

std::vector<SplitFinding> split_findings(const PlanSearch& search, const SplitPlan& known) {
  const SplitPlan& plan = search.plan;
  Collector collector(search);
  const bool has_table =
      std::ranges::any_of(plan.cuts, [](const auto& named) { return named.second.how == Cut::How::table; });
  for (const auto& [path, cut] : plan.cuts) {
    if (known.cuts.contains(path)) continue;
    // A table that only its index ties to the rows is right once it is shared, but it is no shared input.
    if (const auto index = search.indexed_by.find(path); index != search.indexed_by.end()) {
      SplitFinding& found = collector.add(kIndex, index->second);
      found.without.cuts.erase(path);
      found.finding.repair = fmt::format("all that `{}` points into given to every replica", index->second);
      if (!cut.table.guide.empty()) collector.add(kTable, path, index->second).without.cuts.erase(path);
      continue;
    }
    const Wording& wording = wording_of(cut, has_table);
    const std::string guide = cut.how == Cut::How::table ? cut.table.guide : cut.target.guide;
    collector.add(wording, path, &wording == &kTable ? guide : std::to_string(cut.axis)).without.cuts.erase(path);
  }
  if (plan.filler > known.filler && plan.filler != Filler::longest)
    collector.add(plan.filler == Filler::pair ? kOneRow : kWhole).without.filler = Filler::none;
  if ((plan.whole_widths && !known.whole_widths) ||
      (plan.filler == Filler::longest && known.filler < Filler::longest)) {
    SplitFinding& narrow = collector.add(kWidths);
    narrow.without.whole_widths = false;
    if (plan.filler == Filler::longest) narrow.without.filler = Filler::none;
    narrow.finding.where = search.narrow;
  }
  for (const auto& [path, join] : plan.joins) {
    if (known.joins.contains(path)) continue;
    const Wording& wording = !join.gatherable                    ? kUngatherable
                             : join.how == Join::How::interleave ? kFlattened
                                                                 : kGatherAxis;
    collector.add(wording, path, std::to_string(join.axis)).without.joins.erase(path);
  }
  return collector.finish();
}

}  // namespace dpcheck
