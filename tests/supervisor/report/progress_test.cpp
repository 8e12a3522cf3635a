#include "supervisor/report/progress.h"

#include <atomic>

#include "support.h"

namespace dpcheck {
namespace {

TEST(ProgressLine, OnATerminalItIsOneLineThatIsWiped) {
  testing::internal::CaptureStderr();
  {
    ProgressLine progress(true, [] { return 7; });
    progress.show("net", "the\nreference");
    progress.clear();
  }
  const std::string shown = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(contains(shown, " s, run 7] net: the reference ..."));
  EXPECT_FALSE(contains(shown, "\n"));
  EXPECT_TRUE(shown.ends_with("\r" + std::string(79, ' ') + "\r"));
}

TEST(ProgressLine, ALogGetsWholeLinesWhileNothingElseHappens) {
  std::atomic<int> asked = 0;
  testing::internal::CaptureStderr();
  {
    ProgressLine progress(false, [&] { return ++asked; }, std::chrono::milliseconds(1));
    progress.show("net", "the reference");
    while (asked < 2) std::this_thread::yield();
  }
  const std::string shown = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(contains(shown, "run 1] net: the reference ...\ndpcheck: ["));
  EXPECT_FALSE(contains(shown, "\r"));
}

}  // namespace
}  // namespace dpcheck
