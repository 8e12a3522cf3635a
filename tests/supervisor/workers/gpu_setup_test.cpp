#include "supervisor/workers/gpu_setup.h"

#include "supervisor/workers/fake_link.h"
#include "support.h"

namespace dpcheck {
namespace {

// Such as "2 virtual, 2 shared".
std::string placed(const Options& options, int present, std::vector<std::string> hosts = {},
                   StrategyKind strategy = StrategyKind::ddp) {
  FakeLink link(std::move(hosts));
  const Cluster cluster(link.hosts().empty() ? nullptr : &link);
  std::string text;
  for (const GpuSetup& setup : setups_for(strategy, options, cluster, present)) {
    text += (text.empty() ? "" : ", ") + std::to_string(setup.gpus) + " " + to_string(setup.devices);
  }
  return text;
}

TEST(GpuSetup, DefaultsFollowTheMachine) {
  EXPECT_EQ(placed({}, 0), "2 virtual, 4 virtual");
  EXPECT_EQ(placed({}, 1), "2 virtual, 2 shared, 4 virtual, 4 shared");
  EXPECT_EQ(placed({}, 8), "8 real");
}

TEST(GpuSetup, TheLaunchersWorldIsTheDefaultCount) {
  EXPECT_EQ(placed({}, 8, {"a", "a", "a"}), "3 real");
  EXPECT_EQ(placed({.gpus = {2}}, 8, {"a", "a", "a"}), "2 real");
}

TEST(GpuSetup, AutoDecidesForEachCount) { EXPECT_EQ(placed({.gpus = {2, 4}}, 2), "2 real, 4 virtual, 4 shared"); }

TEST(GpuSetup, AKindThatIsNamedIsTheOnlyOne) {
  EXPECT_EQ(placed({{2}, Devices::virtual_gpu}, 8), "2 virtual");
  EXPECT_EQ(placed({{4}, Devices::shared}, 1), "4 shared");
  EXPECT_EQ(placed({{2}, Devices::real}, 2), "2 real");
}

TEST(GpuSetup, MissingGpusAreNeverReplacedInSilence) {
  EXPECT_TRUE(contains(error_of<CannotCheck>([] { placed({{2}, Devices::real}, 1); }), "try --devices shared"));
  EXPECT_TRUE(contains(error_of<CannotCheck>([] { placed({{2}, Devices::shared}, 0); }), "try --devices virtual"));
}

TEST(GpuSetup, RanksUseEveryHostAndReplicasOnlyTheFirst) {
  EXPECT_EQ(placed({}, 2, {"a", "a", "b", "b"}, StrategyKind::ddp), "4 real");
  EXPECT_EQ(placed({}, 2, {"a", "a", "b", "b"}, StrategyKind::dp), "2 real");
  EXPECT_EQ(placed({{4}, Devices::real}, 2, {"a", "a", "b", "b"}, StrategyKind::dp), "2 real");
  EXPECT_EQ(placed({{}, Devices::real}, 1, {"a", "b"}, StrategyKind::dp), "");
  EXPECT_EQ(placed({}, 2, {"a", "a", "a", "b"}, StrategyKind::ddp), "4 virtual, 4 shared");
}

}  // namespace
}  // namespace dpcheck
