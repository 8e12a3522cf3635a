#include "fuzz/readers.h"

#include "support.h"

namespace dpcheck {
namespace {

std::string mutated(std::string bytes, Dice& dice) {
  static const std::vector<std::string> troubles{"-1", "1e300", "null", "[", "{", ",", "\"", "*size", "\n", "\xFF"};
  for (int changes = dice.between(1, 3); changes > 0 && !bytes.empty(); --changes) {
    const size_t place = dice.between(0, static_cast<int>(bytes.size()) - 1);
    const int kind = dice.between(0, 3);
    if (kind == 0) bytes[place] = static_cast<char>(dice.between(0, 255));
    if (kind == 1) bytes.erase(place, dice.between(1, 8));
    if (kind == 2) bytes.insert(place, bytes.substr(place, dice.between(1, 16)));
    if (kind == 3) bytes.replace(place, 1, troubles[dice.between(0, static_cast<int>(troubles.size()) - 1)]);
  }
  return bytes;
}

TEST(MutatedInput, IsReadOrRefusedAndNothingElse) {
  for (const fuzz::Reader& reader : fuzz::readers()) {
    SCOPED_TRACE(reader.name);
    int refused = 0;
    for (const std::string& sample : reader.samples) {
      EXPECT_NO_THROW(reader.read(sample));
      for_seeds(200,
                [&](Dice& dice) { EXPECT_NO_THROW(refused += fuzz::accepts(reader, mutated(sample, dice)) ? 0 : 1); });
    }
    EXPECT_EQ(refused > 0, reader.refuses);
  }
}

}  // namespace
}  // namespace dpcheck
