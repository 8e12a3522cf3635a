#include "supervisor/input/scenario.h"

#include "support.h"

namespace dpcheck {
namespace {

std::vector<std::string> names_found(const std::filesystem::path& path) {
  std::vector<std::string> names;
  for (const ScenarioFile& file : find_scenarios({path})) names.push_back(file.name);
  return names;
}

TEST(FindingScenarios, AFolderGivesItsScenariosInOrderAndNothingElse) {
  const TestFolder folder;
  folder.write("d/e.YML", "model: tagger");
  folder.write("c.py", "from common import model, batches\n");
  folder.write("b.py", "def batches():\n    pass\n");
  folder.write("a.yaml", "broken: [");
  folder.write("train.py", "train()\n");
  folder.write("lengths.txt", "1");
  folder.write("_common.py", "batches = []\n");
  folder.write(".github/ci.yaml", "on: push");
  folder.write("venv/pyvenv.cfg", "");
  folder.write("venv/library.so", "");
  EXPECT_EQ(names_found(folder.path()), (std::vector<std::string>{"a", "b", "c", "e"}));
}

TEST(FindingScenarios, APythonScenarioIsFoundHoweverItIsWritten) {
  for (const char* text : {"\xEF\xBB\xBF"
                           "def batches(): ...\n",
                           "from common import (\n    batches,\n    model,\n)\n", "model, batches = make()\n"}) {
    const TestFolder folder;
    folder.write("a.yaml", "model: tagger");
    folder.write("b.py", text);
    EXPECT_EQ(names_found(folder.path()).size(), 2) << text;
  }
}

TEST(FindingScenarios, AScriptThatOnlyLooksAlikeIsNotRun) {
  const TestFolder folder;
  folder.write("a.yaml", "model: tagger");
  folder.write("train.py", "batches_per_epoch = 4\ndef batches_left():\n    batches = 1\nprint(\n    batches,\n)\n");
  EXPECT_EQ(names_found(folder.path()), std::vector<std::string>{"a"});
}

TEST(FindingScenarios, AFileThatIsNamedIsAlwaysTaken) {
  const TestFolder folder;
  EXPECT_EQ(find_scenarios({folder.write("_odd.py", "")}).at(0).source.kind, Source::Kind::python);
  EXPECT_TRUE(contains(find_scenarios({folder.write("notes.txt", "")}).at(0).error, ".yaml, .py or .so"));
}

TEST(FindingScenarios, NothingToCheckIsAWrongCall) {
  const TestFolder folder;
  EXPECT_TRUE(contains(error_of([&] { names_found(folder.path()); }), "holds no scenario"));
  EXPECT_TRUE(contains(error_of([&] { names_found(folder / "gone"); }), "gone: no such file"));
}

}  // namespace
}  // namespace dpcheck
