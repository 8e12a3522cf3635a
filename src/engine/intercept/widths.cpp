#include "engine/intercept/widths.h"

#include <ATen/ATen.h>

namespace dpcheck {

void Widths::begin(Mode mode) {
  mode_ = mode;
  next_.clear();
  narrow_ = nullptr;
  if (mode == Mode::note) whole_.clear();
}

std::vector<int64_t> Widths::take_padded_widths() {
  const std::set<int64_t> widths = std::exchange(padded_, {});
  return {widths.begin(), widths.end()};
}

int64_t Widths::whole_width(const std::string& operation, int64_t own) {
  if (mode_ == Mode::watch) return own;
  const LazyLocation site = code_.here();
  const std::scoped_lock lock(mutex_);
  std::vector<int64_t>& noted = whole_[operation];
  if (mode_ == Mode::note) return noted.emplace_back(own);
  const size_t place = next_[{operation, EventLog::replica()}]++;
  if (place >= noted.size() || noted[place] <= own) return own;
  if (!narrow_) narrow_ = site;
  return noted[place];
}

void Widths::around(OpCall& call) {
  const std::string_view name = call.name();
  if (name == "_pad_packed_sequence") {
    c10::IValue& total_length = *call.argument("total_length");
    const int64_t longest = call.argument("batch_sizes")->toTensor().size(0);
    if (mode_ != Mode::watch) total_length = whole_width("unpack", std::max(total_length.toInt(), longest));
    {
      const std::scoped_lock lock(mutex_);
      padded_.insert(longest);
    }
    return call.proceed();
  }
  if (mode_ == Mode::watch || (name != "pad_sequence" && name != "max" && name != "amax")) return call.proceed();

  const std::vector<c10::IValue> arguments = call.copy_values();
  call.proceed();
  const at::Tensor result = call.values()[0].toTensor();
  if (name == "pad_sequence") {
    const int64_t axis = arguments[1].toBool() ? 1 : 0;
    std::vector<int64_t> missing = result.sizes().vec();
    missing[axis] = whole_width("pad", result.size(axis)) - result.size(axis);
    call.values()[0] = at::cat({result, result.new_full(missing, arguments[2].toDouble())}, axis);
  } else if (result.dim() == 0 && at::isIntegralType(result.scalar_type(), false)) {
    call.values()[0] = at::full_like(result, whole_width("max", result.item<int64_t>()));
  }
}

}  // namespace dpcheck
