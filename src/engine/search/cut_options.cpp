// Options come from shapes and values alone. They are guesses, and only a rerun makes one of them a diagnosis.
#include "engine/search/cut_options.h"

#include <ATen/ATen.h>

#include <map>

#include "engine/parallel/planned_split.h"
#include "engine/tensors/packed.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

using Kind = Value::Kind;
using How = Cut::How;

struct Table {
  Numbering numbering;
  std::vector<int64_t> starts;

  bool has_size(int64_t size) const {
    if (numbering.kind != Numbering::Kind::offsets) return starts.back() == size;
    return starts[starts.size() - 2] <= size && size <= starts.back();
  }
};

bool is_sequence(const Value& value) {
  return (value.kind == Kind::list || value.kind == Kind::tuple) && value.names.empty() && !value.items.empty();
}

// Tensors of several lengths are rows, far more likely than columns.
bool is_ragged(const Value& value) {
  const auto length = [](const Value& item) {
    return item.has_tensor() && item.tensor.dim() > 0 ? item.tensor.size(0) : -1;
  };
  return is_sequence(value) && value.items.size() > 2 && std::ranges::count(value.items, -1, length) == 0 &&
         std::ranges::count(value.items, length(value[0]), length) < std::ssize(value.items);
}

std::vector<Table> find_tables(const Value& arguments, int64_t rows) {
  std::vector<Table> tables;
  const auto add = [&](const Numbering& numbering) {
    std::vector<int64_t> starts = row_starts(numbering, arguments, rows);
    if (!starts.empty() && std::ranges::count(tables, starts, &Table::starts) == 0)
      tables.push_back({numbering, std::move(starts)});
  };
  visit(arguments, "", [&](const Value& value, const std::string& path) {
    if (value.has_tensor() && value.tensor.dim() > 0 && value.tensor.size(0) == rows) {
      for (int dims = 0; dims < std::min<int64_t>(value.tensor.dim(), 3); ++dims)
        add({Numbering::Kind::dense, path, dims});
    }
    if (!as_integers(value).defined()) return;
    for (const auto kind : {Numbering::Kind::counts, Numbering::Kind::offsets, Numbering::Kind::owners})
      add({kind, path});
    if (tables.empty() || tables.back().numbering.kind == Numbering::Kind::owners) add({Numbering::Kind::dense, path});
  });
  return tables;
}

// Whether the indices of each row lie among that row's entries, counted from 0 or 1. Padding lies anywhere below.
bool points_into(const at::Tensor& by_row, const Table& table) {
  const at::Tensor starts = at::tensor(table.starts).unsqueeze(1);
  const at::Tensor indices = by_row.reshape({by_row.size(0), -1});
  const at::Tensor inside = (indices >= starts.slice(0, 0, -1)) & (indices <= starts.slice(0, 1));
  return (inside | (indices <= 0)).all().item<bool>() && indices.slice(0, 1).gt(0).any().item<bool>();
}

// Row numbers may stand among floats, as in the boxes of a detector.
bool has_column_of_rows(const Value& value, int64_t rows) {
  if (!value.has_tensor() || !value.tensor.is_floating_point() || value.tensor.dim() == 0 || value.tensor.dim() > 2 ||
      value.tensor.numel() == 0)
    return false;
  const at::Tensor table = value.tensor.reshape({value.tensor.size(0), -1});
  const at::Tensor are_rows = ((table == table.round()) & (table >= 0) & (table < rows)).all(0);
  return (are_rows & (table >= std::max<int64_t>(rows / 2, 2)).any(0)).any().item<bool>();
}

class Options {
 public:
  Options(const Value& arguments, int64_t rows, int64_t axis)
      : rows_(rows), axis_(axis), tables_(find_tables(arguments, rows)) {}

  void collect(const Value& value, const std::string& path, bool hidden) {
    std::vector<std::optional<Cut>> options;
    if (value.kind == Kind::packed) {
      options = {Cut{How::packed}};
    } else if (value.has_tensor()) {
      options = of_tensor(value, hidden || value.kind == Kind::array);
    } else if (value.kind == Kind::number && value.number == static_cast<double>(rows_)) {
      options = {std::nullopt, Cut{How::row_count}};
    } else if (is_sequence(value) && !path.empty()) {
      options = of_sequence(value);
    }
    if (!options.empty()) all.push_back({path, options});
    if (value.kind == Kind::packed || as_integers(value).defined()) return;
    // The items of a list of rows need no options of their own, and there may be very many.
    if (!options.empty() && value.items.size() > 4) return;
    for (size_t i = 0; i < value.items.size(); ++i) {
      collect(value[i], child_path(value, path, i), hidden || value.kind == Kind::object);
    }
  }

  std::vector<CutOptions> all;

 private:
  void add_rebased(std::vector<std::optional<Cut>>& options, Cut cut, const at::Tensor& by_row) const {
    for (const Table& table : tables_) {
      if (!by_row.defined() || by_row.numel() == 0 || !points_into(by_row, table)) continue;
      cut.rebase = true;
      cut.target = table.numbering;
      options.emplace_back(cut);
    }
  }

  // Flat tables, and flat lists of indices into other tables.
  void add_ragged(std::vector<std::optional<Cut>>& options, const at::Tensor& integers, int axis, int64_t size) const {
    for (const Table& table : tables_) {
      const bool is_offsets = size == rows_ + 1 && integers.defined() && to_vector(integers) == table.starts;
      if (is_offsets) options.emplace_back(Cut{.how = How::select, .rebase = true, .target = table.numbering});
      if (!table.has_size(size) || (size == rows_ && table.numbering.kind == Numbering::Kind::dense)) continue;
      Cut cut{How::table, axis, table.numbering};
      if (integers.defined() && table.numbering.kind == Numbering::Kind::owners) {
        options.emplace_back(
            Cut{How::table, axis, table.numbering, true, {Numbering::Kind::dense, table.numbering.guide}});
      }
      options.emplace_back(cut);
    }
    if (!integers.defined() || integers.numel() == 0 || integers.min().item<int64_t>() < 0) return;
    const auto largest = integers.max().item<int64_t>();
    for (const Table& table : tables_) {
      const bool reaches_last_rows = largest >= table.starts[rows_ / 2] && largest < table.starts.back();
      if (reaches_last_rows)
        options.emplace_back(Cut{.how = How::select, .axis = axis, .rebase = true, .target = table.numbering});
    }
  }

  bool is_permutation(const at::Tensor& integers) const {
    return integers.defined() && integers.dim() == 1 && std::get<0>(integers.sort()).equal(at::arange(rows_));
  }

  void add_permutations(std::vector<std::optional<Cut>>& options, const at::Tensor& integers) const {
    if (!is_permutation(integers) || tables_.empty()) return;
    options.emplace_back(Cut{How::rank});
    options.emplace_back(
        Cut{.how = How::select, .rebase = true, .target = {Numbering::Kind::dense, tables_[0].numbering.guide}});
  }

  std::vector<std::optional<Cut>> of_tensor(const Value& value, bool hidden) const {
    const at::Tensor& tensor = value.tensor;
    const at::Tensor integers = tensor.scalar_type() == at::kBool ? at::Tensor() : as_integers(value);
    std::vector<std::optional<Cut>> options;
    std::vector<int> axes;
    for (int axis = 0; axis < tensor.dim(); ++axis) {
      if (tensor.size(axis) == rows_) axes.insert(axis == axis_ ? axes.begin() : axes.end(), axis);
    }
    for (const int axis : axes) {
      if (integers.defined()) add_rebased(options, {How::rows, axis}, integers.movedim(axis, 0));
      options.push_back(axis == axis_ && !hidden ? std::nullopt : std::optional(Cut{How::rows, axis}));
    }
    add_permutations(options, integers);
    for (int axis = 0; axes.empty() && axis < std::min<int64_t>(tensor.dim(), 2); ++axis) {
      add_ragged(options, integers, axis, tensor.size(axis));
    }
    options.push_back(hidden ? std::nullopt : std::optional(Cut{How::share}));
    if (!hidden && std::ranges::count(options, std::optional<Cut>()) == 0) options.emplace_back();
    for (std::optional<Cut>& cut : options) {
      if (cut) cut->hidden = hidden;
    }
    return options;
  }

  std::vector<std::optional<Cut>> of_sequence(const Value& value) const {
    const at::Tensor integers = as_integers(value);
    std::vector<std::optional<Cut>> options;
    if (std::ssize(value.items) == rows_) {
      add_rebased(options, {How::list}, integers);
      options.emplace_back(Cut{How::list});
      add_permutations(options, integers);
    } else if (integers.defined() && value.items.size() > 4) {
      add_ragged(options, integers, 0, std::ssize(value.items));
    }
    if (!options.empty()) options.emplace_back();
    return options;
  }

  int64_t rows_;
  int64_t axis_;
  std::vector<Table> tables_;
};

}  // namespace

std::vector<SplitPlan> row_guesses(const Value& arguments, int64_t axis) {
  struct Guess {
    SplitPlan plan;
    double score = 0;
  };
  std::map<int64_t, Guess> by_size;
  double first_bonus = 0.5;
  const auto vote = [&](int64_t size, const std::string& path, int at_axis, double weight) {
    if (size < 2) return;
    by_size.try_emplace(size, Guess{{path, at_axis}}).first->second.score += weight + std::exchange(first_bonus, 0);
  };
  visit(arguments, "", [&](const Value& value, const std::string& path) {
    if (value.kind == Kind::packed) vote(packed_rows(value), path, 0, 10);
    if (is_ragged(value) && !path.empty())
      vote(std::ssize(value.items), path, 0, static_cast<double>(value.items.size()));
    if (is_sequence(value) && !path.empty()) vote(std::ssize(value.items), path, 0, value.kind == Kind::list ? 1 : 0.1);
    for (int at = 0; value.has_tensor() && at < std::min<int64_t>(value.tensor.dim(), 3); ++at) {
      vote(value.tensor.size(at), path, at, at == axis || value.tensor.dim() == 1 ? 1 : 0.6 / std::max(at, 1));
    }
  });
  std::vector<Guess> guesses;
  guesses.reserve(by_size.size());
  for (const auto& [size, guess] : by_size) guesses.push_back(guess);
  std::ranges::stable_sort(guesses, std::greater(), &Guess::score);
  std::vector<SplitPlan> plans;
  for (size_t i = 0; i < std::min<size_t>(guesses.size(), 4); ++i) plans.push_back(guesses[i].plan);
  return plans;
}

std::string find_owning_index(const Value& arguments, const std::string& path) {
  const Value& table = *find(arguments, path);
  std::string found;
  if (!table.has_tensor() || table.tensor.dim() == 0) return found;
  visit(arguments, "", [&](const Value& value, const std::string& at) {
    const at::Tensor indices = as_integers(value);
    if (at == path || !indices.defined()) return;
    // Zero may be padding, with entries counted from 1.
    const at::Tensor used = std::get<0>(indices.masked_select(indices > 0).sort());
    const int64_t size = table.tensor.size(0);
    if (size > 2 && (used.equal(at::arange(1, size)) || used.equal(at::arange(1, size + 1)))) found = at;
  });
  return found;
}

std::string find_row_index(const Value& arguments, const std::string& path, const SplitPlan& plan) {
  const Value& shared = *find(arguments, path);
  const int64_t rows = planned_rows(arguments, plan, plan.rows_axis);
  if (!shared.has_tensor() || shared.tensor.dim() <= plan.rows_axis || shared.tensor.size(plan.rows_axis) != rows)
    return "";
  for (const auto& [index, options] : cut_options(arguments, rows, plan.rows_axis)) {
    const auto is_index = [](const std::optional<Cut>& cut) { return cut && (cut->rebase || cut->how == How::rank); };
    if (plan.cuts.contains(index)) continue;
    if (std::ranges::any_of(options, is_index) || has_column_of_rows(*find(arguments, index), rows)) return index;
  }
  return "";
}

std::vector<CutOptions> cut_options(const Value& arguments, int64_t rows, int64_t axis) {
  Options options(arguments, rows, axis);
  options.collect(arguments, "", false);
  return std::move(options.all);
}

}  // namespace dpcheck
