#include "supervisor/input/scenario.h"

#include "support.h"

namespace dpcheck {
namespace {

using Words = std::vector<std::string>;

ScenarioFile read_as_yaml(const std::string& text) {
  const TestFolder folder;
  return read_scenario(folder.write("tagger.yaml", text));
}

TEST(Yaml, SettingsAreDottedAndKnowTheirLines) {
  const ScenarioFile file = read_as_yaml("model:\n  kind: tagger\n  Hidden: 32\ndata:\n  lengths: [3, 1]\n");
  ASSERT_EQ(file.error, "");
  EXPECT_EQ(file.name, "tagger");
  EXPECT_EQ(file.source.model, "tagger");
  EXPECT_EQ(file.source.settings.at("model.hidden").values, Words{"32"});
  EXPECT_EQ(file.source.settings.at("model.hidden").line, 3);
  EXPECT_EQ(file.source.settings.at("data.lengths").values, (Words{"3", "1"}));
}

TEST(Yaml, DeclarationsTakeAWordOrAList) {
  const ScenarioFile file = read_as_yaml(
      "name: other\nmodel: crnn\nstrategies: ddp\nsteps: 3\nhard_splits: no\n"
      "accept: rows-interact:norm\nexpect: [hang, crash]\n");
  ASSERT_EQ(file.error, "");
  EXPECT_EQ(file.name, "other");
  EXPECT_EQ(file.declared.strategies, Words{"ddp"});
  EXPECT_EQ(file.declared.steps, 3);
  EXPECT_EQ(file.declared.hard_splits, false);
  EXPECT_EQ(file.declared.accept, Words{"rows-interact:norm"});
  EXPECT_EQ(file.declared.expect, (Words{"hang", "crash"}));
}

TEST(Yaml, MistakesAreNamedWithTheirLine) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"stratgies: dp", "line 2: unknown key `stratgies`; did you mean `strategies`?"},
      {"expect: index-out-of-shart", "line 2: unknown code `index-out-of-shart`; did you mean `index-out-of-shard`?"},
      {"strategies: [dp, zero]", "line 2: a strategy is `dp` or `ddp` or `fsdp`, not `zero`"},
      {"steps: 0", "line 2: `steps` must be a whole number"},
      {"steps: 2.5", "line 2: `steps` must be a whole number"},
      {"steps: 1e30", "line 2: `steps` must be a whole number"},
      {"steps: [1, 2]", "line 2: `steps` takes one value"},
      {"steps:", "line 2: `steps` has no value"},
      {"hard_splits: 7", "line 2: `hard_splits` must be true or false"},
      {"Model: crnn", "line 2: `model` is given twice"},
      {"data: 5", "line 2: `data` must be a mapping"},
      {"data:\n  lengths:\n    - [1]", "line 4: `data.lengths` must be a list of plain values"},
      {"data: {lengths: {file: gone.txt}}", "line 2: gone.txt: cannot be read"},
      {"[a]: b", "line 2: a key must be a word"},
      {"---\n, steps: 2", "line 3: a `,` or another sign is out of place"},
      {"data:\n\trows: 4", "indent with spaces, not tabs"},
      {"name: a: b", "line 2: "},
      {"---\nmodel: crnn", "line 3: a file holds one scenario"}};
  for (const auto& [text, error] : mistakes)
    EXPECT_TRUE(contains(read_as_yaml("model: tagger\n" + text + "\n").error, error));
}

TEST(Yaml, AFileThatIsNoScenarioSaysSo) {
  EXPECT_TRUE(contains(read_as_yaml("# nothing\n").error, "empty"));
  EXPECT_TRUE(contains(read_as_yaml("- tagger\n").error, "line 1: a scenario is a mapping"));
  EXPECT_TRUE(contains(read_as_yaml("steps: 2\n").error, "`model.kind` is missing"));
}

TEST(Yaml, WindowsLineEndsKeepLineNumbers) {
  EXPECT_TRUE(
      contains(read_as_yaml("\xEF\xBB\xBFmodel: tagger\r\n\r\nstep: 1\r\n").error, "line 3: unknown key `step`"));
}

TEST(Yaml, OwnKeysOverrideMergedOnesWhereverTheyStand) {
  for (const char* mapping : {"{<<: {rows: 4, batches: 2}, rows: 8}", "{rows: 8, <<: {rows: 4, batches: 2}}"}) {
    const Settings settings = read_as_yaml(std::string("model: tagger\ndata: ") + mapping).source.settings;
    EXPECT_EQ(settings.at("data.rows").values, Words{"8"}) << mapping;
    EXPECT_EQ(settings.at("data.batches").values, Words{"2"}) << mapping;
  }
}

TEST(Yaml, SizeAndDepthHaveLimits) {
  EXPECT_TRUE(contains(read_as_yaml("model: tagger\n#" + std::string(5 << 20, 'x')).error, "limit of 4 MiB"));
  EXPECT_TRUE(contains(read_as_yaml("model: &loop\n  inside: *loop\n").error, "nested more than 8 deep"));
  EXPECT_TRUE(contains(read_as_yaml("model: " + std::string(100000, '[')).error, "line 1: nested more than 8 deep"));
}

TEST(Yaml, AliasesCountAsWhatTheyStandFor) {
  std::string text = "model: tagger\ndata:\n  first: &many [1";
  for (int i = 0; i < 2000; ++i) text += ",1";
  text += "]\n";
  for (int i = 0; i < 600; ++i) text += "  again" + std::to_string(i) + ": *many\n";
  EXPECT_TRUE(contains(read_as_yaml(text).error, "more than 1000000 values"));
}

TEST(Yaml, ALongValueCannotBeMultiplied) {
  std::string text = "model: tagger\nname: &long " + std::string(100'000, 'x') + "\ndata:\n  lengths: [1";
  for (int i = 0; i < 200; ++i) text += ", *long";
  EXPECT_TRUE(contains(read_as_yaml(text + "]").error, "more than 16 MiB once aliases are expanded"));
}

TEST(Yaml, OtherFilesAreFoundBesideIt) {
  const TestFolder folder;
  folder.write("sub/lengths.txt", "4\n9\n");
  const ScenarioFile file = read_scenario(
      folder.write("sub/a.yml", "model: {kind: own, plugin: own.so}\ndata: {lengths: {file: lengths.txt}}\n"));
  ASSERT_EQ(file.error, "");
  EXPECT_EQ(file.source.settings.at("data.lengths").values, (Words{"4", "9"}));
  EXPECT_EQ(file.source.kind, Source::Kind::plugin);
  EXPECT_EQ(file.source.path, folder / "sub/own.so");
}

}  // namespace
}  // namespace dpcheck
