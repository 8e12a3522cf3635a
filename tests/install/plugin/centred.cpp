// A user's plugin, built against an installed dpcheck. Its model leaves a tensor on the CPU.
#include <dpcheck/dpcheck.h>

namespace {

struct Centred : torch::nn::Cloneable<Centred> {
  Centred() { Centred::reset(); }
  void reset() override { weight = register_parameter("weight", torch::randn({3, 2})); }

  at::Tensor forward(const at::Tensor& rows) const {
    const at::Tensor centred = rows - torch::ones({3}, rows.dtype());  // the fault
    return centred.matmul(weight);
  }

  at::Tensor weight;
};

}  // namespace

DPCHECK_SCENARIO(centred) {
  return {.model = [] { return std::make_shared<Centred>(); },
          .batches = [] { return std::vector{dpcheck::Value::tuple(torch::randn({8, 3}))}; }};
}
