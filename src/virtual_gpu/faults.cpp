#include "virtual_gpu/faults.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <map>
#include <sstream>
#include <stdexcept>

#include "virtual_gpu/aliases.h"
#include "virtual_gpu/cards.h"
#include "virtual_gpu/devices.h"

namespace dpcheck::virtual_gpu {
namespace {

struct FaultSettings {
  double device = -1;
  double from = -1;
  double to = -1;
  double rate = 0;
  double seed = 0;
  double after = 0;
};

FaultSettings fault;

struct FaultForm {
  FaultKind kind;
  std::map<std::string, double*> fields;
};

// Not a c10::Error, whose text would bury the cause under a backtrace.
template <class... Words>
void require_of_fault(bool holds, const Words&... complaint) {
  if (!holds) throw std::invalid_argument(c10::str(complaint...));
}

void read_fault_field(const std::string& field, FaultForm& form, const std::string& complaint) {
  const size_t equals = field.find('=');
  const auto wanted = form.fields.extract(field.substr(0, equals));
  require_of_fault(!wanted.empty() && equals != field.npos, complaint, "`", field, "` does not belong there");
  const char* digits = field.c_str() + equals + 1;
  char* end = nullptr;
  const double value = *wanted.mapped() = std::strtod(digits, &end);
  const bool is_rate = wanted.key() == "rate";
  const int64_t most = is_rate ? 1 : wanted.key() == "seed" || wanted.key() == "after" ? INT32_MAX : max_devices - 1;
  require_of_fault(end != digits && *end == '\0' && value >= 0 && value <= most && (is_rate || value == floor(value)),
                   complaint, "`", wanted.key(), "` must be a ", is_rate ? "" : "whole ", "number from 0 to ", most);
}

FaultKind read_fault(const std::string& text) {
  const std::string complaint = "DPCHECK_VIRTUAL_FAULT is `" + text + "`, but ";
  std::map<std::string, FaultForm> forms{
      {"flip", {FaultKind::flip, {{"device", &fault.device}, {"rate", &fault.rate}, {"seed", &fault.seed}}}},
      {"link",
       {FaultKind::link, {{"from", &fault.from}, {"to", &fault.to}, {"rate", &fault.rate}, {"seed", &fault.seed}}}},
      {"staging", {FaultKind::staging, {{"rate", &fault.rate}, {"seed", &fault.seed}}}},
      {"stall", {FaultKind::stall, {{"device", &fault.device}, {"after", &fault.after}}}},
      {"lose", {FaultKind::lose, {{"device", &fault.device}, {"after", &fault.after}}}},
      {"opaque", {FaultKind::opaque, {}}}};
  std::istringstream words(text);
  std::string name;
  std::getline(words, name, ':');
  require_of_fault(forms.contains(name), complaint, "the faults are flip, link, staging, stall, lose and opaque");
  FaultForm& form = forms[name];
  for (std::string field; std::getline(words, field, ',');) read_fault_field(field, form, complaint);
  form.fields.erase("seed");
  for (const auto& [key, value] : form.fields) require_of_fault(false, complaint, "`", key, "` is missing");
  require_of_fault(form.kind != FaultKind::link || fault.from != fault.to, complaint, "a link joins two devices");
  return form.kind;
}

// Forked workers share this count, so that a new one goes on with the sequence and does not replay it.
std::atomic<uint64_t>* fault_draws = nullptr;

// SplitMix64, which needs no state but the count.
uint64_t draw_for_fault() {
  uint64_t bits = ((static_cast<uint64_t>(fault.seed) << 32U) + ++*fault_draws) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

bool fault_strikes() { return std::ldexp(static_cast<double>(draw_for_fault() >> 11U), -53) < fault.rate; }

// In a float, a bit of the exponent or of the three below it. In an integer, a bit of the lowest byte, since a
// corrupted size could otherwise exhaust the host's memory.
unsigned choose_bit(at::ScalarType dtype) {
  if (dtype == at::kBool) return 0;
  if (!at::isFloatingType(dtype) || at::elementSize(dtype) == 1) return draw_for_fault() % 8;
  const unsigned bits = 3 + (dtype == at::kDouble ? 11 : dtype == at::kHalf ? 5 : 8);
  return 8 * at::elementSize(dtype) - 2 - draw_for_fault() % bits;
}

// Returns false if the tensor has no bit to flip.
bool flip_one_bit(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || !tensor.is_cpu() || tensor.numel() == 0) return false;
  int64_t element = 0;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis)
    element += static_cast<int64_t>(draw_for_fault() % tensor.size(axis)) * tensor.stride(axis);
  const unsigned bit = choose_bit(tensor.scalar_type());
  static_cast<uint8_t*>(tensor.mutable_data_ptr())[element * tensor.element_size() + bit / 8] ^= 1U << (bit % 8);
  return true;
}

void flip_first_float(std::span<const c10::IValue> results) {
  bool flipped = false;
  for (const c10::IValue& result : results) {
    for_each_tensor(result, [&](const at::Tensor& tensor) {
      flipped = flipped || (tensor.is_floating_point() && flip_one_bit(tensor));
    });
  }
}

}  // namespace

void install_fault() {
  const char* text = std::getenv("DPCHECK_VIRTUAL_FAULT");
  if (text == nullptr || *text == '\0') return;
  if (std::getenv("DPCHECK_VIRTUAL_CARDS") != nullptr && !plays_cards) return;  // then it is the cards' fault
  const FaultKind kind = read_fault(text);
  void* shared = mmap(nullptr, sizeof(*fault_draws), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK(shared != MAP_FAILED, "no memory for the state of DPCHECK_VIRTUAL_FAULT");
  fault_draws = new (shared) std::atomic<uint64_t>(0);
  injected_fault = kind;
}

void fault_in_operator(c10::Device device, std::span<const c10::IValue> results) {
  if (!device.is_cuda() || device.index() != fault.device) return;
  if (injected_fault == FaultKind::flip) {
    if (fault_strikes()) flip_first_float(results);
    return;
  }
  static std::atomic<int64_t> operators = 0;
  if (static_cast<double>(++operators) < fault.after) return;
  if (injected_fault == FaultKind::lose) raise(SIGKILL);
  for (;;) pause();
}

void fault_in_copy(c10::Device from, c10::Device to, const at::Tensor& copied) {
  const bool staged = injected_fault == FaultKind::staging && from.is_cuda() != to.is_cuda();
  const bool linked = injected_fault == FaultKind::link && from.is_cuda() && to.is_cuda() &&
                      ((from.index() == fault.from && to.index() == fault.to) ||
                       (from.index() == fault.to && to.index() == fault.from));
  if ((staged || linked) && fault_strikes()) flip_one_bit(copied);
}

void fault_in_collective(c10::Device device, const c10::IValue& results) {
  if (device.index() == fault.to) draw_for_fault();  // or ranks that are no forks would flip the same bits
  if ((device.index() == fault.from || device.index() == fault.to) && fault_strikes()) flip_first_float({&results, 1});
}

std::array<int64_t, 2> faulty_link_ends(c10::Device device) {
  return {device.index() == fault.from ? 1 : 0, device.index() == fault.to ? 1 : 0};
}

}  // namespace dpcheck::virtual_gpu
