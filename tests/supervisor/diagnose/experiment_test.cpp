#include "supervisor/diagnose/experiment.h"

#include "support.h"

namespace dpcheck {
namespace {

// Otherwise the linker would choose their order.
TEST(Experiments, NoTwoShareAPlace) {
  ASSERT_FALSE(all_experiments().empty());
  for (const auto& [place, run] : all_experiments())
    EXPECT_EQ(all_experiments().count(place), 1) << "stage " << static_cast<int>(place.first) << ", " << place.second;
}

TEST(Codes, NoTwoShareANameOrAPlace) {
  ASSERT_FALSE(finding_codes().empty());
  std::set<int> places;
  for (const std::string& name : finding_codes())
    EXPECT_TRUE(places.insert(code_named(name).entry().place).second) << name;
}

}  // namespace
}  // namespace dpcheck
