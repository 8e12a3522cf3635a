#include "engine/tensors/record_writer.h"

#include "engine/tensors/compare.h"
#include "engine/tensors/fold.h"
#include "engine/tensors/pieces.h"
#include "engine/tensors/summary.h"

namespace dpcheck {

void RecordWriter::hold_against(const NamedTensors& reference) {
  for (const auto& [name, tensor] : reference) {
    // Losses and gradient samples are always stored, since they are averaged and fitted later.
    const std::optional<RecordName> parsed = parse_record_name(name);
    if (parsed && parsed->role != TensorRole::loss) reference_[name] = tensor;
  }
}

void RecordWriter::add(const std::string& name, const at::Tensor& tensor) {
  if (diverted) return diverted(name, tensor);
  names_.insert(name);
  const at::Tensor plain = goes_in_pieces(tensor) ? tensor.detach() : snapshot(tensor);
  whole_bytes_ += static_cast<int64_t>(plain.nbytes());
  if (!goes_in_pieces(plain)) {
    small_.emplace_back(name, plain);
  } else if (const auto wanted = reference_.find(name);
             wanted != reference_.end() && wanted->second.sizes() == plain.sizes()) {
    small_.push_back(summarise(name, wanted->second, plain));
  } else {
    flush();
    append_to_record(file_, {{name, plain}});
  }
}

void RecordWriter::add_gradient(int step, const std::string& name, const at::Tensor& gradient) {
  add(record_name(step, TensorRole::gradient, name), readable(folds_gradients ? fold(gradient) : gradient));
}

void RecordWriter::flush() {
  if (!small_.empty()) append_to_record(file_, std::exchange(small_, {}));
}

Descriptor RecordWriter::finish() {
  append_to_record(file_, std::exchange(small_, {}));
  return file_;
}

}  // namespace dpcheck
