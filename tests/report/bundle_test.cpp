#include "report/bundle.h"

#include <nlohmann/json.hpp>

#include "support.h"

namespace dpcheck {
namespace {

class Bundles : public testing::Test {
 protected:
  ScenarioResult save(const std::string& path = "project/han.yaml", const std::string& name = "han") {
    const Finding finding{
        .code = "small-shard", .trial = {Strategy::ddp, Wrapping::wrapper, Devices::shared, 4}, .smallest = smallest_};
    ScenarioResult result{
        .file = {name, folder_.write(path, "model: tagger")}, .findings = {finding}, .batches = {memory_file("rows")}};
    BundleWriter(out_, {.seed = 7, .accept = {"rows-interact"}}).save(result);
    return result;
  }

  std::string error_with(const char* pointer, const nlohmann::json& value) {
    std::filesystem::remove_all(out_);
    save();
    auto manifest = nlohmann::json::parse(content_of(out_ / "han/bundle.json"));
    manifest[nlohmann::json::json_pointer(pointer)] = value;
    folder_.write("project/out/han/bundle.json", manifest.dump());
    return error_of([&] { read_bundle(out_ / "han"); });
  }

  const TemporaryFolder folder_;
  const std::filesystem::path out_ = folder_ / "project/out";
  const std::vector<BatchRecipe> smallest_{{2, {5, 0}, 1, "a shard of one row"}};
};

TEST_F(Bundles, HoldWhatAReplayNeeds) {
  ASSERT_EQ(save().findings[0].bundle, out_ / "han");
  EXPECT_EQ(content_of(out_ / "han/batches.safetensors"), "rows");
  EXPECT_TRUE(contains(content_of(out_ / "han/finding.txt"), "error[small-shard]"));
  const Bundle bundle = read_bundle(out_ / "han");
  EXPECT_EQ(bundle.scenario.source.model, "tagger");
  EXPECT_TRUE(bundle.options.replayed == smallest_);
  EXPECT_EQ(bundle.options.seed, 7);
  EXPECT_EQ(bundle.options.gpus, std::vector{4});
  EXPECT_EQ(bundle.options.strategies, std::vector{Strategy::ddp});
  EXPECT_EQ(bundle.options.devices, Devices::shared);
  EXPECT_EQ(bundle.options.accept, std::vector<std::string>{"rows-interact"});
}

TEST_F(Bundles, MoveWithTheirProject) {
  save();
  std::filesystem::rename(folder_ / "project", folder_ / "moved");
  EXPECT_EQ(read_bundle(folder_ / "moved/out/han/bundle.json").scenario.source.path, folder_ / "moved/han.yaml");
  std::filesystem::remove(folder_ / "moved/han.yaml");
  EXPECT_TRUE(contains(error_of([&] { read_bundle(folder_ / "moved/out/han"); }), "han.yaml, which is gone"));
}

TEST_F(Bundles, ReplaceOnlyTheirOwnScenariosEarlierOne) {
  folder_.write("project/out/han/notes.txt", "the user's");
  EXPECT_EQ(save().findings[0].bundle, out_ / "han-2");
  EXPECT_EQ(save().findings[0].bundle, out_ / "han-2");
  EXPECT_EQ(save("other/han.yaml").findings[0].bundle, out_ / "han-3");
}

TEST_F(Bundles, StayInTheirFolderWhateverTheName) {
  EXPECT_EQ(save("a.yaml", "../a b").findings[0].bundle, out_ / "___a_b");
}

TEST_F(Bundles, OneThatCannotBeSavedIsAWarning) {
  folder_.write("project/out", "a file");
  const ScenarioResult result = save();
  EXPECT_EQ(result.findings[0].bundle, "");
  EXPECT_TRUE(contains(result.warnings.at(0), "no bundle was saved"));
}

TEST_F(Bundles, ADamagedOneIsAWrongCall) {
  EXPECT_TRUE(contains(error_with("/format", 2), "newer dpcheck"));
  EXPECT_TRUE(contains(error_with("/gpus", 1000), "from 2 to 64"));
  EXPECT_TRUE(contains(error_with("/batches/0/rows/0", -1), "has -1"));
  EXPECT_TRUE(contains(error_with("/batches", nlohmann::json::array()), "has no batches"));
  EXPECT_TRUE(contains(error_with("/seed", "seven"), "bundle.json is damaged"));
  folder_.write("deep/bundle.json", std::string(100000, '['));
  EXPECT_TRUE(contains(error_of([&] { read_bundle(folder_ / "deep"); }), "nested too deeply"));
}

}  // namespace
}  // namespace dpcheck
