#include "supervisor/input/text_file.h"

#include "support.h"

namespace dpcheck {
namespace {

std::string decoded(const std::string& bytes) {
  const TestFolder folder;
  return read_text_file(folder.write("text", bytes), 1 << 20);
}

TEST(TextFile, EveryEncodingGivesTheSameText) {
  using namespace std::string_literals;
  for (const std::string& bytes : {"x\né"s, "\xEF\xBB\xBFx\r\né"s, "x\ré"s, "x\n\xE9"s, "\xFF\xFEx\0\r\0\n\0\xE9\0"s,
                                   "\xFE\xFF\0x\0\n\0\xE9"s, "x\0\n\0\xE9\0"s, "\0x\0\n\0\xE9"s}) {
    EXPECT_EQ(decoded(bytes), "x\né") << testing::PrintToString(bytes);
  }
  EXPECT_EQ(decoded(""), "");
}

TEST(TextFile, BinaryDataIsRefused) {
  EXPECT_EQ(error_of([] { decoded(std::string("PK\3\4\0\0", 6)); }), "is not a text file");
  EXPECT_EQ(error_of([] { decoded("\xFF\xFEx"); }), "is not a text file");
}

TEST(TextFile, TheLimitItselfIsAllowed) {
  EXPECT_EQ(decoded(std::string(1 << 20, 'x')).size(), 1 << 20);
  EXPECT_EQ(error_of([] { decoded(std::string((1 << 20) + 1, 'x')); }), "is larger than the limit of 1 MiB");
}

TEST(TextFile, AFolderOrNothingCannotBeRead) {
  const TestFolder folder;
  EXPECT_TRUE(contains(error_of([&] { read_text_file(folder.path(), 100); }), "cannot be read"));
  EXPECT_TRUE(contains(error_of([&] { read_text_file(folder / "gone", 100); }), "No such file"));
}

}  // namespace
}  // namespace dpcheck
