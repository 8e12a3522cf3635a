#include "supervisor/judge/outcome.h"

#include "support.h"

namespace dpcheck {
namespace {

Outcome raising(int step, int line) { return {.run = {.failure = Failure{.where = {"model.py", line}, .step = step}}}; }

Outcome differing(int step) { return {.differences = {{.error = {.step = step}}}}; }

TEST(Outcome, AnythingWrongIsADisagreement) {
  EXPECT_TRUE(Outcome().agrees());
  for (const Outcome& outcome : {raising(0, 1), differing(0), Outcome{.desync = Desync()}, Outcome{.duplicate_rows = 0},
                                 Outcome{.bypassed = true}, Outcome{.reference_failed = true}}) {
    EXPECT_FALSE(outcome.agrees());
  }
}

TEST(Outcome, ItsStepIsTheFirstThatIsWrong) {
  Outcome outcome = raising(3, 1);
  EXPECT_EQ(outcome.step(), 3);
  outcome.desync = Desync{.step = 1};
  EXPECT_EQ(outcome.step(), 1);
}

TEST(Outcome, ARepairCountsIfTheOldFailureIsGone) {
  EXPECT_TRUE(Outcome().moved_on_from(raising(0, 10)));
  EXPECT_TRUE(raising(1, 10).moved_on_from(raising(0, 10)));
  EXPECT_TRUE(raising(0, 12).moved_on_from(raising(0, 10)));
  EXPECT_TRUE(differing(0).moved_on_from(raising(0, 10)));
}

TEST(Outcome, ARepairDoesNotCountOtherwise) {
  EXPECT_FALSE(raising(0, 10).moved_on_from(raising(0, 10)));
  EXPECT_FALSE(raising(0, 12).moved_on_from(raising(1, 10)));
  EXPECT_FALSE(differing(0).moved_on_from(differing(0)));
  EXPECT_FALSE(Outcome{.reference_failed = true}.moved_on_from(raising(0, 10)));
}

}  // namespace
}  // namespace dpcheck
