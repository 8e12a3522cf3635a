#include "virtual_gpu/kernels.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "virtual_gpu/host_kernel.h"
#include "virtual_gpu/rules.h"
#include "virtual_gpu/stand_ins/stand_ins.h"

namespace dpcheck::virtual_gpu {
namespace {

using c10::DispatchKey;
using c10::KernelFunction;
using c10::OperatorHandle;

constexpr const char* origin = "dpcheck's virtual GPUs";

struct Backend {
  DispatchKey device;
  DispatchKey host;
};

constexpr std::array<Backend, 4> backends{{{DispatchKey::CUDA, DispatchKey::CPU},
                                           {DispatchKey::SparseCUDA, DispatchKey::SparseCPU},
                                           {DispatchKey::SparseCsrCUDA, DispatchKey::SparseCsrCPU},
                                           {DispatchKey::NestedTensorCUDA, DispatchKey::NestedTensorCPU}}};

// The dispatcher warns whenever one kernel replaces another, which is the point here.
class NoWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

void keep(c10::RegistrationHandleRAII registration) {
  // Never undone, since threads may still run operators while the process exits.
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>;
  registrations->push_back(std::move(registration));
}

bool is_composite(const OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
}

/// Empty for a composite operator, since the operators that it calls apply their own rules.
std::optional<KernelFunction> choose_kernel(const OperatorHandle& op, Backend backend) {
  const c10::FunctionSchema& schema = op.schema();
  if (op.hasKernelForDispatchKey(backend.host)) {
    if (absent_on_cuda(schema)) return absent_kernel();
    return needs_no_aliases(schema) ? direct_kernel(backend.host) : aliasing_kernel(schema, backend.host);
  }
  if (backend.host == DispatchKey::CPU && bypasses_dispatcher(schema)) return aliasing_kernel(schema, backend.host);
  if (!op.hasKernelForDispatchKey(backend.device)) return std::nullopt;
  // Where the CUDA kernel only speeds up a composite, as the _foreach ones do, run the composite.
  return is_composite(op) ? direct_kernel(backend.host) : refusing_kernel();
}

void shadow(const OperatorHandle& op) {
  for (const Backend backend : backends) {
    if (auto kernel = choose_kernel(op, backend))
      register_kernel(op.operator_name(), backend.device, *std::move(kernel));
  }
  if (op.hasKernelForDispatchKey(DispatchKey::QuantizedCUDA)) {
    register_kernel(op.operator_name(), DispatchKey::QuantizedCUDA, refusing_kernel());
  }
}

// A kernel written in Python only calls other operators, so it runs well as it is. The dispatcher tells the two apart
// only by the file that registered them, which for Python is /dev/null or a .py file.
bool has_native_cuda_kernel(const OperatorHandle& op) {
  if (!op.hasKernelForDispatchKey(DispatchKey::CUDA)) return false;
  const std::string state = op.dumpState();
  const size_t start = state.find("\nCUDA: ");
  if (start == std::string::npos) return false;
  const std::string line = state.substr(start, state.find('\n', start + 1) - start);
  return line.find("/dev/null") == std::string::npos && line.find(".py:") == std::string::npos;
}

class Newcomers final : public c10::OpRegistrationListener {
 public:
  static inline std::atomic<bool> waiting = false;

  static std::vector<c10::OperatorName> take() {
    const std::lock_guard lock(mutex_);
    waiting = false;
    return std::exchange(names(), {});
  }

  void onOperatorRegistered(const OperatorHandle& op) override {
    const auto space = op.operator_name().getNamespace();
    if (space == "aten" || space == "c10d") return;
    const std::lock_guard lock(mutex_);
    names().push_back(op.operator_name());
    waiting = true;
  }
  void onOperatorDeregistered(const OperatorHandle& /*op*/) override {}

 private:
  static std::vector<c10::OperatorName>& names() {
    static auto* const all = new std::vector<c10::OperatorName>;
    return *all;
  }

  static inline std::mutex mutex_;
};

void install_stand_ins() {
  static auto* const cuda = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  install_attention(*cuda);
  install_cells(*cuda);
  install_core(*cuda);
  install_rnn();
  install_long_packed();
  install_sync_batch_norm(*cuda);
}

}  // namespace

void register_kernel(const c10::OperatorName& name, DispatchKey key, KernelFunction kernel) {
  keep(c10::Dispatcher::singleton().registerImpl(name, key, std::move(kernel), std::nullopt, nullptr, origin));
}

void shadow_new_operators() {
  if (!Newcomers::waiting.load(std::memory_order_relaxed)) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const NoWarnings quiet;
  for (const c10::OperatorName& name : Newcomers::take()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && has_native_cuda_kernel(*op)) shadow(*op);
  }
}

void install_kernels() {
  const NoWarnings quiet;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "aten") continue;
    if (const auto op = dispatcher.findSchema(name)) shadow(*op);
  }
  for (const Backend backend : backends) {
    keep(dispatcher.registerFallback(backend.device, fallback_kernel(backend.host), origin));
  }
  keep(dispatcher.registerFallback(DispatchKey::QuantizedCUDA, refusing_kernel(), origin));
  install_stand_ins();
  install_collectives();
  install_python_ops();
  keep(dispatcher.addRegistrationListener(std::make_unique<Newcomers>()));  // which also announces the existing ones
  shadow_new_operators();
}

}  // namespace dpcheck::virtual_gpu
