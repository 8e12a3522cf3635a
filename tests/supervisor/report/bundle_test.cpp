#include "supervisor/report/bundle.h"

#include <nlohmann/json.hpp>

#include "support.h"

namespace dpcheck {
namespace {

class Bundles : public testing::Test {
 protected:
  ScenarioResult save(const std::string& path = "project/han.yaml", const std::string& name = "han") {
    const Finding finding{.code = "small-shard",
                          .trial = {StrategyKind::ddp, Wrapping::wrapper, Devices::shared, 4},
                          .smallest = smallest_};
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

  const TestFolder folder_;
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
  EXPECT_EQ(bundle.options.strategies, std::vector{StrategyKind::ddp});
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

TEST_F(Bundles, FollowNoLinkOutOfTheirFolder) {
  save();
  const std::string manifest = content_of(out_ / "han/bundle.json");
  std::filesystem::rename(out_ / "han", folder_ / "outside");
  std::filesystem::create_directory_symlink(folder_ / "outside", out_ / "han");
  std::filesystem::create_directory(out_ / "han-2");
  std::filesystem::create_symlink(folder_ / "outside/bundle.json", out_ / "han-2/bundle.json");
  EXPECT_TRUE(contains(error_of([&] { read_bundle(out_ / "han-2"); }), "bundle.json is a link"));

  folder_.write("project/out/han-3/bundle.json", manifest);
  std::filesystem::create_symlink(folder_.write("notes.txt", "the user's"), out_ / "han-3/finding.txt");
  std::filesystem::create_hard_link(folder_ / "notes.txt", out_ / "han-3/batches.safetensors");
  EXPECT_EQ(save().findings[0].bundle, out_ / "han-3");
  EXPECT_EQ(content_of(folder_ / "notes.txt"), "the user's");
}

// The stored bundle stays as it is, so that a change of the writer cannot hide one of the reader.
TEST_F(Bundles, OfFormat1StayReadable) {
  const Bundle bundle = read_bundle(std::filesystem::path(__FILE__).parent_path() / "format_1");
  EXPECT_EQ(bundle.scenario.source.settings.at("model.total_length").values, std::vector<std::string>{"false"});
  EXPECT_TRUE(bundle.options.replayed == (std::vector<BatchRecipe>{{1, {0, 3}, 2, ""}}));
  EXPECT_EQ(bundle.options.seed, 7);
  EXPECT_EQ(bundle.options.gpu_memory, 11'000'000'000);
  EXPECT_EQ(bundle.options.strategies, std::vector{StrategyKind::dp});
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
  EXPECT_TRUE(contains(error_with("/seed", 1e300), "has 1e+300"));
  EXPECT_TRUE(contains(error_with("/gpu_memory", -1), "has -1"));
  EXPECT_TRUE(contains(error_with("/accept/0", "all"), "unknown code `all`"));
  EXPECT_TRUE(contains(error_with("/script/words", nlohmann::json::array()), "without a command"));
  EXPECT_TRUE(contains(error_with("/strategy", 7), "bundle.json is damaged"));
  folder_.write("deep/bundle.json", std::string(100000, '['));
  EXPECT_TRUE(contains(error_of([&] { read_bundle(folder_ / "deep"); }), "nested too deeply"));
}

}  // namespace
}  // namespace dpcheck
