#include <dpcheck/gtest.h>

#include "speech.h"

TEST(Speech, IsTheSameOnSeveralGpus) { EXPECT_CONSISTENT(speech_scenario(false)); }

TEST(Speech, NeedsItsStateOnTheGpu) {
  EXPECT_CONSISTENT(speech_scenario(false), "--gpus=2", "--strategy=dp");
  const testing::AssertionResult result = dpcheck::is_consistent(speech_scenario(true), {"--gpus=2"});
  EXPECT_FALSE(result);
  EXPECT_NE(std::string(result.message()).find("error[tensor-left-on-cpu]"), std::string::npos) << result.message();
}
