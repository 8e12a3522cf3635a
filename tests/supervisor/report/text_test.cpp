#include "supervisor/report/text.h"

#include "os/shell_words.h"
#include "support.h"

namespace dpcheck {
namespace {

TEST(Printable, LeavesOrdinaryTextAlone) {
  for (const char* text : {"plain\n\tindented", "größe 模型 🙂"}) EXPECT_EQ(printable(text), text);
}

TEST(Printable, SpellsOutWhatATerminalWouldObey) {
  EXPECT_EQ(printable("\x1b[31m\a\x7f"), "\\x1b[31m\\x07\\x7f");
  EXPECT_EQ(printable("\xC2\x9B"), "\\xc2\\x9b");                                // the one-character form of ESC [
  EXPECT_EQ(printable(std::string{'\xE2', '\x80', '\xAE'}), "\\xe2\\x80\\xae");  // right-to-left override
}

TEST(Printable, SpellsOutBrokenUtf8) {
  EXPECT_EQ(printable("\xE6\xA8"), "\\xe6\\xa8");
  EXPECT_EQ(printable("\xC0\x80"), "\\xc0\\x80");
  EXPECT_EQ(printable("\xED\xA0\x80"), "\\xed\\xa0\\x80");
}

TEST(ShellQuoted, QuotesOnlyWhereAShellWouldMisread) {
  EXPECT_EQ(shell_quoted("out/han-2"), "out/han-2");
  EXPECT_EQ(shell_quoted("it's $HOME"), "'it'\\''s $HOME'");
  EXPECT_EQ(shell_quoted(""), "''");
}

TEST(WholeFile, MakesItsFolderAndLeavesNoDraft) {
  const TestFolder folder;
  write_whole_file(folder / "new/report.json", "a longer first one");
  write_whole_file(folder / "new/report.json", "second");
  EXPECT_EQ(content_of(folder / "new/report.json"), "second");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "new"), {}), 1);
}

TEST(WholeFile, ALinkStaysALink) {
  const TestFolder folder;
  std::filesystem::create_symlink(folder.write("target", "old"), folder / "link");
  write_whole_file(folder / "link", "new");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
  EXPECT_EQ(content_of(folder / "target"), "new");
}

TEST(WholeFile, AFailureNamesTheFile) {
  const TestFolder folder;
  const std::string path = folder.write("file", "") / "report.json";
  EXPECT_TRUE(contains(error_of<CannotCheck>([&] { write_whole_file(path, ""); }), path + " could not be written"));
}

}  // namespace
}  // namespace dpcheck
