#include "engine/intercept/remembered_draws.h"

#include "tensors.h"

namespace dpcheck {
namespace {

TEST(RememberedDraws, GiveTheSameValuesAndLeaveTheSameStateWithoutDrawing) {
  const auto build = [](int seed, double bound) {
    at::manual_seed(seed);
    return at::cat({at::empty({100'000}).uniform_(0, bound), at::empty({70'001}).normal_(), at::rand({3})});
  };
  const std::vector wanted{build(1, 1), build(2, 1), build(1, 1.0000002)};

  RememberedDraws draws;
  int drawn = 0;
  const InterceptorChain chain({[&](OpCall& call) { draws.around(call); },
                                [&](OpCall& call) {
                                  drawn += call.name() == "uniform_" ? 1 : 0;
                                  call.proceed();
                                }});
  const Intercepting on(true);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(build(1, 1).equal(wanted[0]));
    EXPECT_TRUE(build(2, 1).equal(wanted[1]));
    EXPECT_TRUE(build(1, 1.0000002).equal(wanted[2]));
  }
  EXPECT_EQ(drawn, 3);
}

}  // namespace
}  // namespace dpcheck
