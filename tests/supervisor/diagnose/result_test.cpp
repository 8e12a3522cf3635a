#include "supervisor/diagnose/result.h"

#include "support.h"

namespace dpcheck {
namespace {

TEST(Status, AFindingFailsUnlessItIsAccepted) {
  ScenarioResult result{.findings = {{.code = "rows-interact"}}};
  EXPECT_EQ(result.status(), 1);
  EXPECT_EQ(result.verdict(), Verdict::inconsistent);
  result.findings[0].accepted = true;
  EXPECT_EQ(result.status(), 0);
  EXPECT_EQ(result.verdict(), Verdict::consistent);
}

TEST(Status, ExpectChangesTheStatusAndNotTheVerdict) {
  ScenarioResult result{.findings = {{.code = "hang"}}, .expect = {"hang"}};
  EXPECT_EQ(result.status(), 0);
  EXPECT_EQ(result.verdict(), Verdict::inconsistent);
  result.findings.push_back({.code = "crash"});
  EXPECT_EQ(result.status(), 1);
  result.findings.clear();
  EXPECT_EQ(result.status(), 1);
  EXPECT_EQ(result.verdict(), Verdict::consistent);
}

TEST(Status, ADoubtIsNeverAPass) {
  ScenarioResult result{.doubts = {"every gradient is zero"}};
  EXPECT_EQ(result.status(), 3);
  EXPECT_EQ(result.verdict(), Verdict::inconclusive);
  result.findings = {{.code = "hang"}};
  EXPECT_EQ(result.status(), 1);
}

TEST(Status, TheFirstThatAppliesIsTheExitStatus) {
  Results results{.scenarios = {{}}};
  EXPECT_EQ(results.exit_status(), 0);
  results.scenarios.push_back({.doubts = {"no GPU"}});
  EXPECT_EQ(results.exit_status(), 3);
  results.scenarios.push_back({.findings = {{.code = "hang"}}});
  EXPECT_EQ(results.exit_status(), 1);
  results.scenarios.push_back({.unreadable = true});
  EXPECT_EQ(results.exit_status(), 2);
  results.interrupted = true;
  EXPECT_EQ(results.exit_status(), 130);
}

TEST(Status, NothingCheckedOrAnErrorOfOursIsThree) {
  EXPECT_EQ(Results().exit_status(), 3);
  EXPECT_EQ((Results{.scenarios = {{}}, .error_status = 3}.exit_status()), 3);
}

}  // namespace
}  // namespace dpcheck
