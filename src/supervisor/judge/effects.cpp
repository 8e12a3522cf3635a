#include "supervisor/judge/effects.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "supervisor/judge/figures.h"

namespace dpcheck {
namespace {

constexpr std::streamsize kLongestText = 1 << 18;  // a longer file is compared to the byte

class EffectReader {
 public:
  void add_line(const std::string& file, const std::string& line, bool is_users, const std::string& description) {
    const ParsedLine parsed = parse_line(line);
    const int earlier = counts_[{file, parsed.form}]++;
    effects[{file, parsed.form, earlier, 0}] = {"", false, is_users, description};
    for (int place = 0; place < std::ssize(parsed.numbers); ++place)
      effects[{file, parsed.form, earlier, place + 1}] = {parsed.numbers[place], true, is_users, description};
  }

  // `torch.save` has noted the values that it wrote, without their keys, which an edit may be meant to change.
  void add_file(const std::string& path, const std::string& copy, const std::vector<ContentEntry>& noted) {
    // A run's folder may be named by the time.
    const std::string form = parse_line(path).form;
    const std::string name = form + std::to_string(counts_[{form, "\n"}]++);
    std::ifstream file(copy, std::ios::binary);
    std::string part(kLongestText, '\0');
    part.resize(file.read(part.data(), kLongestText).gcount());
    if (file.eof() && part.find('\0') == std::string::npos) {
      std::istringstream text(part);
      for (std::string line; std::getline(text, line);) add_line(name, line, true, saves(path));
    } else if (const auto entry = std::ranges::find(noted, path, &ContentEntry::path); entry != noted.end()) {
      effects[{name, "", 0, 0}] = {entry->digest, false, true, saves(path)};
    } else {
      size_t digest = 0;
      for (; !part.empty(); part.resize(file.read(part.data(), std::ssize(part)).gcount()))
        digest = 31 * digest + std::hash<std::string>()(part);
      effects[{name, "", 0, 0}] = {std::to_string(digest), false, true, saves(path)};
    }
  }

  Effects effects;

 private:
  static std::string saves(const std::filesystem::path& file) { return "saves " + file.filename().string(); }

  std::map<std::pair<std::string, std::string>, int> counts_;
};

}  // namespace

Effects effects_of(const RankJournal& journal, const std::map<std::string, std::string>& files) {
  EffectReader reader;
  std::string line;
  for (const TextEntry& entry : journal.texts) {
    for (const char letter : entry.text) {
      // A progress bar draws over its line.
      if (letter == '\n') reader.add_line("", line, entry.is_users, fmt::format("prints `{:.100}`", line));
      letter == '\n' || letter == '\r' ? line.clear() : line.push_back(letter);
    }
  }
  for (const auto& [path, copy] : files) reader.add_file(path, copy, journal.contents);
  return std::move(reader.effects);
}

Effects changed_effects(const Effects& before, const Effects& after) {
  Effects changed = before;
  std::erase_if(changed, [&](const auto& entry) {
    const auto& [key, old] = entry;
    if (!after.contains(key)) return !old.is_users;
    return old.is_number ? numbers_agree(old.value, after.at(key).value) : old.value == after.at(key).value;
  });
  return changed;
}

}  // namespace dpcheck
