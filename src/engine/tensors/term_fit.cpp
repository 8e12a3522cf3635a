#include <ATen/ATen.h>
#include <fmt/format.h>

#include "engine/tensors/compare.h"

namespace dpcheck {
namespace {

at::Tensor find_sample(const NamedTensors& record, int step) {
  for (const auto& [name, tensor] : record) {
    if (name == gradient_sample_name(step)) return tensor;
  }
  return {};
}

// Gram-Schmidt. False if the orthonormal `basis` spans the column already.
bool extend_basis(std::vector<at::Tensor>& basis, const at::Tensor& column) {
  at::Tensor rest = column.clone();
  for (const at::Tensor& direction : basis) rest -= direction * direction.dot(rest);
  if (rest.norm().item<double>() <= 1e-6 * column.norm().item<double>()) return false;
  basis.push_back(rest / rest.norm());
  return true;
}

}  // namespace

std::string term_name(int step, int shard, int ordinal) { return fmt::format("term/{}/{}/{}", step, shard, ordinal); }

std::string gradient_sample_name(int step) { return fmt::format("sample/{}", step); }

at::Tensor gradient_sample(const NamedTensors& parameters, const std::vector<at::Tensor>& gradients) {
  constexpr int64_t kEach = 256;
  std::vector<at::Tensor> parts{at::zeros({1}, at::kDouble)};
  for (size_t i = 0; i < parameters.size(); ++i) {
    const int64_t count = parameters[i].second.numel();
    const at::Tensor places = at::arange(0, count, count / kEach + 1);
    const bool usable = gradients[i].defined() && !gradients[i].is_complex();
    parts.push_back(
        usable ? gradients[i].to_dense().detach().take(places.to(gradients[i].device())).to(at::kCPU, at::kDouble)
               : at::zeros_like(places, at::kDouble));
  }
  return at::cat(parts);
}

TermFit fit_terms(const NamedTensors& reference, const NamedTensors& candidate, const std::vector<NamedTensors>& terms,
                  int step) {
  TermFit fit;
  std::vector<at::Tensor> columns;
  std::vector<at::Tensor> spanned;
  for (const NamedTensors& record : terms) {
    for (const auto& [name, tensor] : record) {
      TermFit::Term term;
      int at_step = -1;
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): term_name wrote it
      if (std::sscanf(name.c_str(), "term/%d/%d/%d", &at_step, &term.shard, &term.ordinal) != 3 || at_step != step)
        continue;
      // The first entry, which is zero in a gradient's sample, says whether the term itself was finite.
      term.finite = tensor.isfinite().all().item<bool>();
      fit.terms.push_back(term);
      columns.push_back(tensor.nan_to_num(0, 0, 0));
      // A sum of earlier terms would share their weight, so it gets none.
      if (!extend_basis(spanned, columns.back())) columns.back() = at::zeros_like(tensor);
    }
  }
  const at::Tensor wanted = find_sample(reference, step);
  // With about as many terms as entries, anything would fit.
  if (columns.empty() || !wanted.defined() || 2 * std::ssize(columns) > wanted.count_nonzero().item<int64_t>())
    return fit;

  const at::Tensor basis = at::stack(columns, 1);
  const at::Tensor inverse = at::linalg_pinv(basis, 1e-10);
  const auto solve = [&](const at::Tensor& gradient, double TermFit::Term::* weight) {
    if (!gradient.defined() || !gradient.isfinite().all().item<bool>()) return std::nan("");
    const at::Tensor weights = inverse.mv(gradient);
    for (size_t i = 0; i < fit.terms.size(); ++i)
      fit.terms[i].*weight = weights[static_cast<int64_t>(i)].item<double>();
    return ((basis.mv(weights) - gradient).norm() / gradient.norm()).item<double>();
  };
  fit.reference_residual = solve(wanted, &TermFit::Term::wanted);
  fit.candidate_residual = solve(find_sample(candidate, step), &TermFit::Term::got);
  return fit;
}

}  // namespace dpcheck
