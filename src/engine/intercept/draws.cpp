// Note [Constant draws]
// Nothing says which axis of a random tensor is the batch's, so the only draw that is the same for a row wherever
// it runs is one that is the same everywhere. Each distribution gives a typical value, and dropout drops nothing.
// The model stays in training mode, which cuDNN needs for backward.
#include <ATen/ATen.h>

#include "engine/intercept/interceptors.h"

namespace dpcheck {
namespace {

// Not the medians: a normal draw of 0 would give its scale no gradient, and `rand > 0.5` should keep a unit.
// Both are exact in every dtype.
constexpr double kNormal = 0.5;
constexpr double kUniform = 0.53125;

class Parameters {
 public:
  explicit Parameters(OpCall& call) : schema_(call.op().schema()), values_(call.copy_values()) {}

  bool has(std::string_view name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    return index && !values_[*index].isNone();
  }

  at::Tensor get(std::string_view name, double otherwise = 0) const {
    if (!has(name)) return at::scalar_tensor(otherwise, at::kDouble);
    const c10::IValue& value = values_[schema_.argumentIndexWithName(name).value_or(0)];
    return value.isTensor() ? value.toTensor() : at::scalar_tensor(value.toScalar(), at::kDouble);
  }

 private:
  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> values_;
};

at::Tensor typical_draw(std::string_view name, const Parameters& given, const at::Tensor& drawn, double uniform) {
  const auto is = [&](std::string_view stem) { return name.starts_with(stem); };
  if (is("randn") || is("normal")) return given.get("mean") + kNormal * given.get("std", 1);
  if (is("randperm")) return at::arange(drawn.numel());
  if (is("randint")) return ((given.get("low") + given.get("high")) / 2).floor();
  if (is("random")) return ((given.get("from") + given.get("to", 2)) / 2).floor();
  if (is("rand") || is("uniform")) return given.get("from") + uniform * (given.get("to", 1) - given.get("from"));
  if (is("bernoulli")) return given.get(given.has("p") ? "p" : "self") >= (uniform == kUniform ? 0.5 : uniform);
  if (is("multinomial")) {
    const bool repeats = given.get("replacement").item<bool>();
    return std::get<1>(given.get("self").sort(true, -1, true)).narrow(-1, 0, repeats ? 1 : drawn.size(-1));
  }
  if (is("exponential")) return 1 / given.get("lambd");
  if (is("log_normal")) return given.get("mean").exp();
  if (is("cauchy")) return given.get("median") + kNormal * given.get("sigma");
  if (is("geometric")) return (1 / given.get("p")).round();
  if (is("poisson")) return given.get("self").round();
  if (is("binomial")) return (given.get("count") * given.get("prob")).round();
  if (is("_standard_gamma")) return given.get("self");
  if (is("_sample_dirichlet")) return given.get("self") / given.get("self").sum(-1, true);
  return {};
}

// Returns whether it was on.
bool turn_off(c10::IValue* rate) {
  if (rate == nullptr || !rate->isDouble() || rate->toDouble() == 0) return false;
  *rate = 0.0;
  return true;
}

}  // namespace

Interceptor fix_draws(DrawCounter& draws, UserCode& code, const Trial& trial) {
  return [&draws, &code, uniform = trial.number_of(repair::kOtherDraws).value_or(kUniform)](OpCall& call) {
    if (draws.drew() && std::ranges::any_of(call.tensors(), &at::Tensor::requires_grad)) draws.note_progress();
    if (!call.op().hasTag(at::Tag::nondeterministic_seeded)) return call.proceed();
    const std::string_view name = call.name();
    const bool is_dropout = name.find("dropout") != std::string_view::npos;
    const bool dropped = turn_off(call.argument(is_dropout ? "p" : "dropout")) || turn_off(call.argument("dropout_p"));
    if (name.starts_with("rrelu")) *call.argument("training") = false;
    const Parameters given(call);
    call.proceed();

    c10::IValue& result = call.values()[0];
    if (dropped) draws.count(code);
    // Dropout of nothing returns its input, which later in-place code would then overwrite.
    if (dropped && is_dropout && !call.writes(0)) result = result.toTensor().clone();
    if (!result.isTensor()) return;
    const at::NoGradGuard no_grad;
    const at::Tensor typical = typical_draw(name, given, result.toTensor(), uniform);
    if (!typical.defined()) return;
    draws.count(code);
    if (name == "rand" || name == "rand_like" || name.starts_with("uniform") || name.starts_with("bernoulli"))
      draws.choices = true;
    result.toTensor().variable_data().copy_(typical);
  };
}

}  // namespace dpcheck
