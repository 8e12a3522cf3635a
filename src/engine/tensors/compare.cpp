#include "engine/tensors/compare.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "engine/tensors/summary.h"

namespace dpcheck {
namespace {

using Mismatch = TensorError::Mismatch;

struct Entry {
  int step = 0;
  TensorRole role = TensorRole::output;
  std::string name;
  std::vector<at::Tensor> parts;
  std::map<size_t, Summary> summaries;  // for parts that were compared during the run and not stored

  at::ScalarType dtype() const { return summaries.contains(0) ? summaries.at(0).dtype : parts.front().scalar_type(); }
};

// In the order of first appearance.
class Entries {
 public:
  void add(const NamedTensors& record, bool pool_outputs) {
    for (auto [key, tensor] : record) {
      const std::optional<Summary> summary = read_summary(key, tensor);
      std::optional<RecordName> parsed = parse_record_name(key);
      if (!parsed) continue;
      auto& [step, role, call, name] = *parsed;
      if (call > 0 && !pool_outputs) name += fmt::format(" of call {}", call + 1);
      const auto [place, is_new] = places_.try_emplace({step, role, name}, all_.size());
      if (is_new) all_.push_back({step, role, name});
      Entry& entry = all_[place->second];
      if (summary) entry.summaries[entry.parts.size()] = *summary;
      entry.parts.push_back(tensor);
    }
  }

  const Entry* find(const Entry& like) const {
    const auto place = places_.find({like.step, like.role, like.name});
    return place == places_.end() ? nullptr : &all_[place->second];
  }

  const std::vector<Entry>& all() const { return all_; }

 private:
  std::vector<Entry> all_;
  std::map<std::tuple<int, TensorRole, std::string>, size_t> places_;
};

// Sorting never moves two tensors further apart, in either norm, so the usual bounds hold for pooled outputs.
at::Tensor merge(const Entry& entry, bool pool_outputs) {
  if (entry.role == TensorRole::output && pool_outputs) {
    std::vector<at::Tensor> flat;
    flat.reserve(entry.parts.size());
    for (const at::Tensor& part : entry.parts) flat.push_back(part.flatten());
    return std::get<0>(at::cat(flat).sort());
  }
  const at::Tensor& first = entry.parts.front();
  if (entry.role != TensorRole::loss || entry.parts.size() == 1) return first;
  std::vector<at::Tensor> losses;
  losses.reserve(entry.parts.size());
  for (const at::Tensor& part : entry.parts) losses.push_back(part.to(at::kDouble));
  return at::stack(losses).mean(0);
}

// Whether the candidate has one reference-sized result from each replica, as a per-replica sum does. Such an output can
// only be checked through the loss.
bool is_per_replica(const at::Tensor& reference, const at::Tensor& candidate) {
  if (reference.dim() == 0) return candidate.dim() > 0;
  if (reference.dim() != candidate.dim() || reference.numel() == 0) return false;
  int multiplied = 0;
  for (int64_t axis = 0; axis < reference.dim(); ++axis) {
    if (candidate.size(axis) % reference.size(axis) != 0) return false;
    multiplied += candidate.size(axis) != reference.size(axis) ? 1 : 0;
  }
  return multiplied == 1;
}

// Compares call by call, without pooling: pooling could only make the error smaller.
std::optional<ErrorStatistics> compare_summarised(const Entry& wanted, const Entry& got, const Compare& how,
                                                  TensorError& error) {
  ErrorStatistics found;
  bool alike = wanted.parts.size() == got.parts.size();
  for (size_t i = 0; alike && i < got.parts.size(); ++i) {
    const bool summarised = got.summaries.contains(i);
    alike = summarised || wanted.parts[i].sizes() == got.parts[i].sizes();
    if (!alike) break;
    found =
        joined(found, summarised ? got.summaries.at(i).statistics : error_statistics(wanted.parts[i], got.parts[i]));
    error.elements += wanted.parts[i].numel();
  }
  if (alike) return found;
  error.mismatch = how.pool_outputs ? Mismatch::per_replica : Mismatch::shape;
  error.detail = "other shapes, or another number of calls";
  return std::nullopt;
}

// Entries that a mask has set to something like -1e9 would be all of the norm. If both have them, they do not count.
ErrorStatistics compare_unmasked(const at::Tensor& reference, const at::Tensor& candidate) {
  constexpr double kLeastMask = 9e3;
  constexpr double kLeastGap = 100;  // between a mask and any other entry
  const ErrorStatistics found = error_statistics(reference, candidate);
  if (found.norm_max < kLeastMask || !reference.is_floating_point()) return found;
  const at::Tensor sizes = reference.abs().nan_to_num(0, 0, 0);
  const at::Tensor large = sizes >= kLeastMask;
  const auto rest = sizes.masked_fill(large, 0).max().item<double>();
  if (rest == 0 || sizes.masked_select(large).min().item<double>() < kLeastGap * rest) return found;
  // Each dtype has a least number of its own.
  const at::Tensor masked = large & (candidate * reference.sign() >= kLeastMask);
  return error_statistics(reference.masked_fill(masked, 0), candidate.masked_fill(masked, 0));
}

std::optional<ErrorStatistics> compare_stored(const Entry* wanted, const Entry* got, const Compare& how,
                                              TensorError& error) {
  const auto tensor_of = [&](const Entry* from, const Entry* other) {
    return from != nullptr ? merge(*from, how.pool_outputs) : at::zeros_like(other->parts.front());
  };
  const at::Tensor reference = tensor_of(wanted, got);
  const at::Tensor candidate = tensor_of(got, wanted);
  error.elements = reference.numel();
  if (reference.sizes() == candidate.sizes())
    return error.role == TensorRole::output ? compare_unmasked(reference, candidate)
                                            : error_statistics(reference, candidate);
  const bool per_replica =
      error.role == TensorRole::output && (how.pool_outputs || is_per_replica(reference, candidate));
  error.mismatch = per_replica ? Mismatch::per_replica : Mismatch::shape;
  error.detail =
      fmt::format("shape ({}), not ({})", fmt::join(candidate.sizes(), ", "), fmt::join(reference.sizes(), ", "));
  return std::nullopt;
}

TensorError compare_entry(const Entry* wanted, const Entry* got, const Compare& how) {
  const Entry& entry = wanted != nullptr ? *wanted : *got;
  TensorError error{entry.step, entry.role, entry.name};
  const bool both = wanted != nullptr && got != nullptr;
  // DataParallel gives an unused parameter zeros where one device gives it nothing.
  if (!both && entry.role != TensorRole::gradient) {
    const bool pooled = how.pool_outputs && entry.role == TensorRole::output;
    error.mismatch = pooled ? Mismatch::per_replica : (got == nullptr ? Mismatch::missing : Mismatch::extra);
    return error;
  }
  const std::optional<ErrorStatistics> found = both && !got->summaries.empty()
                                                   ? compare_summarised(*wanted, *got, how, error)
                                                   : compare_stored(wanted, got, how, error);
  if (!found) return error;
  error.norm_l2 = found->norm_l2;
  error.norm_max = found->norm_max;
  error.error_l2 = found->error_l2;
  error.error_max = found->error_max;
  error.not_finite = found->reference_nans;
  if (found->unmatched > 0) {
    error.mismatch = Mismatch::not_finite;
    error.detail = fmt::format("NaN or infinity in {} of {} entries of only one run", found->unmatched, error.elements);
  } else if (how.same_dtypes && both && wanted->dtype() != got->dtype()) {
    error.mismatch = Mismatch::dtype;
    error.detail = fmt::format("dtype {}, not {}", c10::toString(got->dtype()), c10::toString(wanted->dtype()));
  }
  return error;
}

}  // namespace

std::string record_name(int step, TensorRole role, const std::string& name, int call) {
  return fmt::format("{}/{}/{}/{}", step, static_cast<int>(role), call, name);
}

std::optional<RecordName> parse_record_name(const std::string& key) {
  int step = 0;
  int role = 0;
  int call = 0;
  int name_start = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): record_name wrote it
  if (std::sscanf(key.c_str(), "%d/%d/%d/%n", &step, &role, &call, &name_start) != 3) return std::nullopt;
  return RecordName{step, static_cast<TensorRole>(role), call, key.substr(name_start)};
}

std::vector<TensorError> compare_records(const std::vector<NamedTensors>& records, const Compare& how) {
  Entries wanted;
  Entries got;
  for (int i = 0; i < std::ssize(records); ++i)
    (i < how.reference_ranks ? wanted : got).add(records[i], how.pool_outputs);
  std::vector<TensorError> errors;
  for (const Entry& entry : wanted.all()) errors.push_back(compare_entry(&entry, got.find(entry), how));
  for (const Entry& entry : got.all()) {
    if (wanted.find(entry) == nullptr) errors.push_back(compare_entry(nullptr, &entry, how));
  }
  std::ranges::stable_sort(errors, {}, [](const TensorError& error) { return std::pair(error.step, error.role); });
  return errors;
}

}  // namespace dpcheck
