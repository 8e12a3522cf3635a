#include <gtest/gtest.h>

#include "engine/hardware/card_state.h"
#include "engine/hardware/patterns.h"

namespace dpcheck {
namespace {

TEST(HostPatterns, SoundMemoryPasses) {
  std::vector<uint64_t> buffer(1024);
  EXPECT_EQ(probe_words({}, buffer, 1).status, HardwareTest::Status::ok);
}

TEST(HostPatterns, StuckBitIsFoundWhicheverValueItHolds) {
  std::vector<uint64_t> buffer(1024);
  for (const bool high : {false, true}) {
    const HardwareTest test =
        probe_words({}, buffer, 1, [&] { buffer[100] = high ? buffer[100] | 4U : buffer[100] & ~4UL; });
    EXPECT_EQ(test.fault, HardwareTest::Fault::host_memory);
    EXPECT_TRUE(test.detail.starts_with("bits 0x4 changed at byte 800 ")) << test.detail;
  }
}

TEST(HostPatterns, TwoAddressesThatShareACellAreFound) {
  std::vector<uint64_t> buffer(1024);
  EXPECT_EQ(probe_words({}, buffer, 1, [&] { buffer[0] = buffer[512]; }).status, HardwareTest::Status::failed);
}

TEST(CardState, IdleAndPowerCapAreNoFault) {
  EXPECT_EQ(judge_card_state({.throttling = 0x1 | 0x4}, 0).status, HardwareTest::Status::ok);
}

TEST(CardState, RepairedErrorsAreAWarning) {
  EXPECT_EQ(judge_card_state({.corrected_errors = 3}, 0).status, HardwareTest::Status::warning);
  EXPECT_EQ(judge_card_state({.retired = 1}, 0).status, HardwareTest::Status::warning);
}

TEST(CardState, LastingDamageAndOverheatingAreFaults) {
  for (const CardState& state : {CardState{.uncorrected_errors = 1}, CardState{.retirement_pending = true},
                                 CardState{.retirement_failed = true}, CardState{.throttling = 0x40}}) {
    EXPECT_EQ(judge_card_state(state, 0).fault, HardwareTest::Fault::device);
  }
}

TEST(CardState, SilenceIsNoPass) { EXPECT_EQ(judge_card_state({}, 0).status, HardwareTest::Status::skipped); }

}  // namespace
}  // namespace dpcheck
