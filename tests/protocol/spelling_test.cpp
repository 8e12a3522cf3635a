#include "protocol/spelling.h"

#include "support.h"

namespace dpcheck {
namespace {

TEST(Spelling, Numbers) {
  EXPECT_EQ(parse_number("300_000"), 300000);
  EXPECT_EQ(parse_number("1e-3"), 0.001);
  EXPECT_EQ(parse_number("+4"), 4);
  for (const char* text : {"", "4 rows", "nan", "inf", "1e999", "_"})
    EXPECT_EQ(parse_number(text), std::nullopt) << text;
}

TEST(Spelling, Flags) {
  for (const char* text : {"true", "Yes", "ON"}) EXPECT_EQ(parse_flag(text), true) << text;
  for (const char* text : {"False", "no", "off"}) EXPECT_EQ(parse_flag(text), false) << text;
  EXPECT_EQ(parse_flag("maybe"), std::nullopt);
}

TEST(Spelling, SuggestsTheNearestWord) {
  EXPECT_EQ(suggest("Hiden", {"layers", "hidden", "kind"}), "; did you mean `hidden`?");
  EXPECT_EQ(suggest("hidden", {}), "");
}

}  // namespace
}  // namespace dpcheck
