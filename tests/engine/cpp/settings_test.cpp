#include "engine/cpp/settings.h"

#include "tensors.h"

namespace dpcheck {
namespace {

TEST(Settings, AValueOrItsDefault) {
  const Settings settings{{"model.classes", {{"300_000"}, 2}}, {"model.cell", {{"GRU"}, 3}}};
  const SettingsConfig config(settings);
  EXPECT_EQ(config.integer("model.classes", 4, 1), 300000);
  EXPECT_EQ(config.integer("model.hidden", 16, 1), 16);
  EXPECT_EQ(config.choice("model.cell", {"lstm", "gru"}), "gru");
  EXPECT_NO_THROW(config.refuse_unknown_keys());
}

TEST(Settings, AWrongValueIsNamedWithItsLine) {
  for (const char* text : {"0", "1.5", "many", "1e12"}) {
    const Settings settings{{"model.hidden", {{text}, 4}}};
    EXPECT_TRUE(contains(error_of([&] { SettingsConfig(settings).integer("model.hidden", 1, 1); }),
                         "line 4: `model.hidden` must be a whole number"));
  }
}

TEST(Settings, AKeyThatNobodyAsksForIsAMistake) {
  const Settings settings{{"model.hiden", {{"8"}, 5}}};
  const SettingsConfig config(settings);
  config.has("model.layers");
  config.has("model.hidden");
  EXPECT_EQ(error_of([&] { config.refuse_unknown_keys(); }),
            "line 5: unknown key `model.hiden`; did you mean `model.hidden`?");
}

}  // namespace
}  // namespace dpcheck
