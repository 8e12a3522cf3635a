// EXPECT_CONSISTENT(scenario) and ASSERT_CONSISTENT(scenario), for GoogleTest. Further arguments are options of
// `dpcheck run`: EXPECT_CONSISTENT(scenario, "--gpus=2").
//
// As with a death test, the program is started again and runs the test up to this line, where it becomes a worker.
// So compute nothing before it: build the model and the batches inside the scenario's functions.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "dpcheck/program.h"

namespace dpcheck {

inline testing::AssertionResult is_consistent(const Scenario& scenario, const std::vector<std::string>& options = {}) {
  static const testing::TestInfo* counted = nullptr;
  static int ordinal = 0;
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  ordinal = test == counted ? ordinal + 1 : 0;
  counted = test;
  const std::string name = std::string(test->test_suite_name()) + "." + test->name();
  const ProgramCheck check =
      check_in_program(scenario, name, {"--gtest_filter=" + name, "--gtest_also_run_disabled_tests"}, ordinal, options);
  return (check.passed ? testing::AssertionSuccess() : testing::AssertionFailure()) << "\n" << check.report;
}

}  // namespace dpcheck

#define EXPECT_CONSISTENT(scenario, ...) EXPECT_TRUE(::dpcheck::is_consistent(scenario, {__VA_ARGS__}))
#define ASSERT_CONSISTENT(scenario, ...) ASSERT_TRUE(::dpcheck::is_consistent(scenario, {__VA_ARGS__}))
