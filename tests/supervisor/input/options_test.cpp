#include "supervisor/input/options.h"

#include "supervisor/input/codes.h"
#include "supervisor/input/selection.h"
#include "support.h"

namespace dpcheck {
namespace {

TEST(Options, SizesAreBinaryUnlessTheySayOtherwise) {
  for (const char* text : {"11GiB", "11 gib", "11G", "11Gi", " 11264MiB "})
    EXPECT_EQ(parse_bytes(text), 11LL << 30) << text;
  EXPECT_EQ(parse_bytes("11GB"), 11'000'000'000);
  EXPECT_EQ(parse_bytes("1.5k"), 1536);
  EXPECT_EQ(parse_bytes("4096"), 4096);
}

TEST(Options, WhatIsNoSizeIsRefused) {
  for (const char* text : {"", "11", "GiB", "-1GiB", "0GiB", "11 GiB each", "1e30", "1.2.3G"}) {
    EXPECT_THROW(parse_bytes(text), BadScenario) << text;
  }
}

TEST(Options, StrategiesAndDevices) {
  EXPECT_EQ(parse_strategy("DDP"), StrategyKind::ddp);
  EXPECT_EQ(parse_devices("auto"), std::nullopt);
  EXPECT_EQ(parse_devices("virtual"), Devices::virtual_gpu);
  EXPECT_EQ(parse_devices("Shared"), Devices::shared);
  EXPECT_EQ(parse_devices("real"), Devices::real);
  EXPECT_THROW(parse_devices("cpu"), BadScenario);
}

TEST(Selection, ReadsAsPytestDoes) {
  for (const char* expression : {"", "GRU", "gru and tag", "lstm or gru", "not lstm", "not not gru",
                                 "gru or lstm and crnn", "not(lstm or crnn)"}) {
    EXPECT_TRUE(selects(expression, "gru_Tagger")) << expression;
  }
  for (const char* expression : {"lstm", "gru and lstm", "not gru", "(gru or lstm) and crnn", "not lstm and crnn"}) {
    EXPECT_FALSE(selects(expression, "gru_Tagger")) << expression;
  }
}

TEST(Selection, RefusesWhatIsNoExpression) {
  for (const char* expression : {"gru and", "(gru", "gru)", "gru tagger", "()", "not", "and", "gru or or"}) {
    EXPECT_THROW(selects(expression, "gru"), BadScenario) << expression;
  }
  EXPECT_THROW(selects(std::string(100000, '('), "gru"), BadScenario);
}

TEST(Accept, ACodeAloneCoversEveryModule) {
  EXPECT_TRUE(accepts("rows-interact", "rows-interact", "head"));
  EXPECT_FALSE(accepts("rows-interact", "loss-weighting", "head"));
  EXPECT_FALSE(accepts("rows-interact:*", "loss-weighting", "head"));
}

TEST(Accept, AGlobCoversAModuleAndWhatIsBelowIt) {
  for (const char* module : {"encoder", "encoder.norm", "encoder.layers.0.norm"}) {
    EXPECT_TRUE(accepts("rows-interact:encoder.*", "rows-interact", module)) << module;
  }
  for (const char* module : {"", "encoder2.norm", "head.encoder.norm"}) {
    EXPECT_FALSE(accepts("rows-interact:encoder.*", "rows-interact", module)) << module;
  }
}

TEST(Accept, TheCodeMustExist) {
  EXPECT_NO_THROW(require_code("rows-interact:any.*"));
  EXPECT_TRUE(contains(error_of([] { require_code("rows_interact:norm"); }), "did you mean `rows-interact`?"));
}

}  // namespace
}  // namespace dpcheck
