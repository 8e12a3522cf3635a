#include "supervisor/input/lengths_file.h"

#include "support.h"

namespace dpcheck {
namespace {

std::vector<std::string> lengths_in(const std::string& text) {
  const TestFolder folder;
  return read_lengths_file(folder.write("lengths.txt", text));
}

TEST(LengthsFile, EveryUsualLayoutGivesTheSameLengths) {
  for (const char* text : {"12\n3\n7", "12 3 7\n", "12, 3, 7,\n", "[12, 3, 7]", "id,length\na,12\nb,3\ntotal,7\n",
                           "id,length\na,12\nb,3\nc,7\nTotal,22\n", "# tokens\n\n12\n 3 # short\n7\n\n",
                           "tokens\n12\n3\n7\n", "id,Length\n0,12\n1,3\n2,7\n", "len\tlabel\n12\tyes\n3\tno\n7\tno\n",
                           "\"id\";\"length\"\r\n0;12\r\n1;3\r\n2;7\r\n", ",length\n0,12\n1,3\n2,7\n",
                           "[\n  12,\n  3,\n  7\n]\n", "text,length\n\"well, 2, or so\",12\n\"#1\",3\nplain,7\n"}) {
    std::vector<std::string> lengths;
    EXPECT_NO_THROW(lengths = lengths_in(text)) << text;
    EXPECT_EQ(lengths, (std::vector<std::string>{"12", "3", "7"})) << text;
  }
}

TEST(LengthsFile, NumPysFloatsAreLengths) { EXPECT_EQ(lengths_in("1.200000000000000000e+01\n3.0\n").size(), 2); }

TEST(LengthsFile, MistakesAreNamedWithTheirLine) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"4\n\n0\n", "line 3: a length is a whole number from 1 on, not `0`"},
      {"4\n-2\n", "line 2: "},
      {"4\n2.5\n", "line 2: "},
      {"4\nfive\n", "line 2: "},
      {"utterance,length\na01,n/a\na02,3\n", "line 2: a length is a whole number from 1 on, not `n/a`"},
      {"utterance,length\na01,\na02,3\n", "line 2: "},
      {"length,utterance\n,a01\n3,a02\n", "line 2: "},
      {"length\n\"\"\n3\n", "line 2: "},
      {"n/a\n3\n", "line 1: "},
      {"tokens\n4\n#N/A\n3\n", "line 3: "},
      {"0,4\n1,5\n", "line 1: has 2 values"},
      {"id,length\n0,4\n1\n", "line 3: "},
      {std::string(2'000'001, '\n'), "lines without a length"},
      {"length\n\"1,700\"\n", "not `1,700`"},
      {"length\n", "holds no lengths"},
      {"", "holds no lengths"}};
  for (const auto& mistake : mistakes)
    EXPECT_TRUE(contains(error_of([&] { lengths_in(mistake.first); }), mistake.second));
}

}  // namespace
}  // namespace dpcheck
