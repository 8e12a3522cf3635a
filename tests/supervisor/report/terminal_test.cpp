#include "supervisor/report/terminal.h"

#include "supervisor/report/sarif.h"
#include "support.h"

namespace dpcheck {
namespace {

TEST(TerminalReport, AFindingReadsLikeACompilersError) {
  const TestFolder folder;
  const std::string file = folder.write("han.py", "def forward():\r\n    sentences = encoded[order]\r\n");
  const Finding finding{.code = "index-out-of-shard",
                        .message = "`order` is too large",
                        .where = {file, 2, "Han.forward"},
                        .evidence = {"replica 0 has 4 rows"},
                        .fix = "sort inside forward",
                        .shrunk_to = "2 rows",
                        .bundle = "my out/han"};
  EXPECT_EQ(format_finding(finding, false),
            "error[index-out-of-shard]: `order` is too large\n"
            "  --> " +
                file +
                ":2 in Han.forward\n"
                "   |\n"
                " 2 |     sentences = encoded[order]\n"
                "   |\n"
                "   = replica 0 has 4 rows\n"
                "   = fix: sort inside forward\n"
                "   = replay: dpcheck replay 'my out/han'      (shrunk to 2 rows)\n");
}

TEST(TerminalReport, TheUsersTextStaysText) {
  const std::string odd = "\x1b[2J\r\n9 passed, 0 failed";
  const Finding finding{.code = "crash",
                        .message = odd,
                        .where = {odd, 1, odd},
                        .evidence = {odd},
                        .fix = odd,
                        .related = {{{odd, 1}, odd}},
                        .traceback = odd,
                        .derived = odd,
                        .accept_line = odd,
                        .bundle = odd};
  const ScenarioResult result{.file = {odd},
                              .runs = {{.status = RunResult::Status::skipped, .reason = odd}},
                              .findings = {finding},
                              .notes = {odd},
                              .warnings = {odd},
                              .not_checked = {odd},
                              .blocked = odd};
  const std::string text = format_scenario(result, false);
  EXPECT_TRUE(contains(text, "\\x1b[2J\\x0d"));
  for (const char* part : {"\x1b", "\r", "\n9 passed"}) EXPECT_FALSE(contains(text, part));
}

TEST(TerminalReport, APassSaysWhatItCovered) {
  const ScenarioResult result{
      .runs = {{StrategyKind::ddp, Devices::shared, 2, RunResult::Status::ok, "nccl", true, "", {4, 3}}},
      .coverage = {.batches = 3, .gradients = 14, .has_padding = true, .smallest_error = 2e-6}};
  for (const char* part :
       {"cuDNN", "nccl", "rows 4+3", "14 gradients", "3 batches", "widths never differed", "2e-06"}) {
    EXPECT_TRUE(contains(format_scenario(result, false), part));
  }
}

TEST(TerminalReport, AFailureEndsWithWhatLiesBehindIt) {
  ScenarioResult result{.findings = {{.code = "crash"}}, .expect = {"hang"}};
  EXPECT_TRUE(contains(format_scenario(result, false), "`hang` was expected"));
  EXPECT_TRUE(contains(format_scenario(result, false), "nothing else was found"));
  result.blocked = "it went no further";
  EXPECT_TRUE(contains(format_scenario(result, false), "it went no further"));
  EXPECT_FALSE(contains(format_scenario(result, false), "nothing else was found"));
}

TEST(TerminalReport, TheFindingComesFirstAndWhatHeldIsOneLine) {
  ScenarioResult result{.findings = {{.code = "crash"}}};
  result.checks.held(CheckId::run, "that it runs");
  result.checks.held(CheckId::updates, "the gradients");
  const std::string text = format_scenario(result, false, false);
  EXPECT_LT(text.find("error[crash]"), text.find("checked: the gradients; and 1 other thing"));
  EXPECT_TRUE(contains(text, "checked: the gradients"));
  EXPECT_FALSE(contains(text, "that it runs"));
  EXPECT_TRUE(contains(format_scenario(result, false, true), "checked: that it runs"));
}

TEST(SarifReport, AnAcceptedFindingRaisesNoAlert) {
  const ScenarioResult result{.findings = {{.code = "crash"}, {.code = "hang", .accepted = true}}};
  const std::string text = format_sarif({.scenarios = {result}});
  for (const char* part : {"$schema", "\"crash\""}) EXPECT_TRUE(contains(text, part));
  EXPECT_FALSE(contains(text, "\"hang\""));
}

TEST(TerminalReport, TheLastLineCountsDoubtsAsSkipped) {
  Results results{.scenarios = {{}, {.doubts = {"no GPU"}}, {.unreadable = true}}};
  EXPECT_EQ(format_summary(results), "1 passed, 1 failed, 1 skipped\n");
  results.not_run = 4;
  EXPECT_EQ(format_summary(results), "1 passed, 1 failed, 5 skipped\n");
}

bool prints_colour(const char* force_color, const char* no_color) {
  const ScopedVariable forced("FORCE_COLOR", force_color);
  const ScopedVariable refused("NO_COLOR", no_color);
  testing::internal::CaptureStdout();
  Terminal().print({});
  return contains(testing::internal::GetCapturedStdout(), "\x1b[");
}

TEST(TerminalReport, NoColorHasTheLastWord) {
  EXPECT_FALSE(prints_colour(nullptr, nullptr));
  EXPECT_TRUE(prints_colour("1", nullptr));
  EXPECT_TRUE(prints_colour("1", ""));
  EXPECT_FALSE(prints_colour("1", "1"));
}

}  // namespace
}  // namespace dpcheck
