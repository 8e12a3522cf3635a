#include "supervisor/check/script_review.h"

#include <gtest/gtest.h>

namespace dpcheck {
namespace {

std::string evidence_of_failed_script(const std::vector<std::string>& doubts) {
  const CapturedModel model{.id = "0", .wrapper = "dp", .raised = true};
  ScenarioResult result;
  result.file.source.model = model.id;
  result.doubts = doubts;
  ScriptReview({.failure = ScriptFailure{model.id, "RuntimeError"}}, {model}, {.status = 1}).amend(result);
  return result.findings.at(0).evidence.at(0);
}

TEST(ScriptReview, SaysThatTheReplayPassesOnlyIfItDoes) {
  EXPECT_TRUE(evidence_of_failed_script({}).ends_with("pass when they are replayed"));
  EXPECT_TRUE(evidence_of_failed_script({"a worker could not be started"}).ends_with("is inconclusive"));
}

}  // namespace
}  // namespace dpcheck
