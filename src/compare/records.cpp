#include "compare/records.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "compare/statistics.h"

namespace dpcheck {
namespace {

using Mismatch = TensorError::Mismatch;

struct Entry {
  int step = 0;
  TensorRole role = TensorRole::output;
  std::string name;
  std::vector<at::Tensor> parts;
};

// In the order of first appearance.
class Entries {
 public:
  void add(const NamedTensors& record, bool pool_outputs) {
    for (const auto& [key, tensor] : record) {
      int step = 0;
      int role = 0;
      int call = 0;
      int name_start = 0;
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): record_name wrote it
      if (std::sscanf(key.c_str(), "%d/%d/%d/%n", &step, &role, &call, &name_start) != 3) continue;
      std::string name = key.substr(name_start);
      if (call > 0 && !pool_outputs) name += fmt::format(" of call {}", call + 1);
      const auto [place, is_new] = places_.try_emplace({step, role, name}, all_.size());
      if (is_new) all_.push_back({step, static_cast<TensorRole>(role), name, {}});
      all_[place->second].parts.push_back(tensor);
    }
  }

  const Entry* find(const Entry& like) const {
    const auto place = places_.find({like.step, static_cast<int>(like.role), like.name});
    return place == places_.end() ? nullptr : &all_[place->second];
  }

  const std::vector<Entry>& all() const { return all_; }

 private:
  std::vector<Entry> all_;
  std::map<std::tuple<int, int, std::string>, size_t> places_;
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

// As many whole copies as replicas: a per-replica sum, say, which only the loss can judge.
bool is_per_replica(const at::Tensor& reference, const at::Tensor& candidate) {
  if (reference.dim() == 0) return candidate.dim() == 1;
  if (reference.dim() != candidate.dim() || reference.numel() == 0) return false;
  int multiplied = 0;
  for (int64_t axis = 0; axis < reference.dim(); ++axis) {
    if (candidate.size(axis) % reference.size(axis) != 0) return false;
    multiplied += candidate.size(axis) != reference.size(axis) ? 1 : 0;
  }
  return multiplied == 1;
}

TensorError compare_entry(const Entry* wanted, const Entry* got, const Compare& how) {
  const Entry& entry = wanted != nullptr ? *wanted : *got;
  TensorError error{entry.step, entry.role, entry.name};
  const bool pooled = how.pool_outputs && entry.role == TensorRole::output;
  // DataParallel gives an unused parameter zeros where one device gives it nothing.
  const bool absent_is_zero = entry.role == TensorRole::gradient;
  if ((wanted == nullptr || got == nullptr) && !absent_is_zero) {
    error.mismatch = pooled ? Mismatch::per_replica : (got == nullptr ? Mismatch::missing : Mismatch::extra);
    return error;
  }
  const auto tensor_of = [&](const Entry* from) {
    return from != nullptr ? merge(*from, how.pool_outputs) : at::zeros_like(entry.parts.front());
  };
  const at::Tensor reference = tensor_of(wanted);
  const at::Tensor candidate = tensor_of(got);
  error.elements = reference.numel();
  if (reference.sizes() != candidate.sizes()) {
    const bool per_replica = entry.role == TensorRole::output && (pooled || is_per_replica(reference, candidate));
    error.mismatch = per_replica ? Mismatch::per_replica : Mismatch::shape;
    error.detail =
        fmt::format("shape ({}), not ({})", fmt::join(candidate.sizes(), ", "), fmt::join(reference.sizes(), ", "));
    return error;
  }
  const ErrorStatistics found = error_statistics(reference, candidate);
  error.norm_l2 = found.norm_l2;
  error.norm_max = found.norm_max;
  error.error_l2 = found.error_l2;
  error.error_max = found.error_max;
  error.not_finite = found.reference_nans;
  if (found.unmatched > 0) {
    error.mismatch = Mismatch::not_finite;
    error.detail = fmt::format("NaN or infinity in {} of {} entries of only one run", found.unmatched, error.elements);
  } else if (how.same_dtypes && wanted != nullptr && got != nullptr &&
             wanted->parts.front().scalar_type() != got->parts.front().scalar_type()) {
    error.mismatch = Mismatch::dtype;
    error.detail = fmt::format("dtype {}, not {}", c10::toString(got->parts.front().scalar_type()),
                               c10::toString(wanted->parts.front().scalar_type()));
  }
  return error;
}

}  // namespace

std::string record_name(int step, TensorRole role, const std::string& name, int call) {
  return fmt::format("{}/{}/{}/{}", step, static_cast<int>(role), call, name);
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
