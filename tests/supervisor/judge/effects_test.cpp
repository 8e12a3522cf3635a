#include "supervisor/judge/effects.h"

#include <gtest/gtest.h>

#include <fstream>

#include "os/temporary_folder.h"
#include "supervisor/judge/figures.h"

namespace dpcheck {
namespace {

Effects printed_by_library(const std::string& text) {
  RankJournal journal;
  journal.texts.emplace_back().text = text;
  return effects_of(journal, {});
}

TEST(Figures, AgreeToTheLastDigitOfTheMoreExact) {
  EXPECT_TRUE(numbers_agree("0.5", "0.5001"));
  EXPECT_TRUE(numbers_agree("18", "18.0"));
  EXPECT_TRUE(numbers_agree("nan", "nan"));
  EXPECT_FALSE(numbers_agree("1.0", "0.90625"));
  EXPECT_FALSE(numbers_agree("inf", "3"));
}

TEST(Effects, ALibrarysLineMayGoAndItsFiguresMayNotChange) {
  const Effects before = printed_by_library("a hint\neval_loss: 0.52\n");
  EXPECT_TRUE(changed_effects(before, printed_by_library("50%\reval_loss: 0.52\n")).empty());
  EXPECT_EQ(changed_effects(before, printed_by_library("eval_loss: nan\n")).size(), 1U);
}

TEST(Effects, FilesInFoldersThatAreNamedByTheTimeAreCompared) {
  const TemporaryFolder folder;
  std::ofstream(folder / "one") << "7,0.25\n";
  std::ofstream(folder / "other") << "7,0.75\n";
  const Effects before = effects_of({}, {{"/runs/1201/predictions.csv", folder / "one"}});
  EXPECT_TRUE(changed_effects(before, effects_of({}, {{"/runs/1202/predictions.csv", folder / "one"}})).empty());
  EXPECT_EQ(changed_effects(before, effects_of({}, {{"/runs/1202/predictions.csv", folder / "other"}})).size(), 1U);
}

}  // namespace
}  // namespace dpcheck
