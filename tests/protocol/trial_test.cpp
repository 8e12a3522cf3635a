#include "protocol/trial.h"

#include "support.h"

namespace dpcheck {
namespace {

TEST(Trial, TheOrderOfItsRepairsDoesNotMatter) {
  const Trial one = Trial().with(repair::kFindUnused).with(repair::kCastDtypes);
  EXPECT_TRUE(one == Trial().with(repair::kCastDtypes).with(repair::kFindUnused).with(repair::kCastDtypes));
  EXPECT_TRUE(one != Trial().with(repair::kCastDtypes));
}

TEST(Trial, ARepairMayHaveSeveralSubjects) {
  const Trial trial{.repairs = {{repair::kKeepOnCpu, "mask"}, {repair::kEntry, "loss"}, {repair::kKeepOnCpu, "sizes"}}};
  EXPECT_EQ(trial.subjects_of(repair::kKeepOnCpu), (std::set<std::string>{"mask", "sizes"}));
  EXPECT_TRUE(trial.has(repair::kEntry));
  EXPECT_FALSE(trial.has(repair::kRelease));
}

TEST(Trial, ItsReferenceGetsOnlyTheRepairsThatChangeOneDevice) {
  const Trial trial{.repairs = {repair::kFreezeNorms, repair::kStaticGraph}};
  EXPECT_TRUE(trial.reference_repairs() == std::set<Repair>{repair::kFreezeNorms});
}

TEST(Trial, EachStrategyHasItsOwnTraits) {
  for (const StrategyTraits& traits : kStrategies) EXPECT_EQ(&traits_of(traits.kind), &traits);
}

}  // namespace
}  // namespace dpcheck
