// The codes of findings, which users also write in `accept` and `expect`.
#pragma once

#include <string>
#include <vector>

namespace dpcheck {

// A constant in the file of the diagnosis that reports it. Defining it is all that is needed.
class Code {
 public:
  struct Entry {
    const char* name = "";
    int place = 0;                 // in the list of `dpcheck explain`
    bool may_be_intended = false;  // its findings print an `accept` line
    bool lies_in_loss = false;     // it says nothing of a script whose loss dpcheck has made up
    // Three paragraphs: summary, cause and fix. Then `@@ OPTIONS` for `dpcheck run`, or `@@ exec OPTIONS`, and a file
    // as a diff whose
    // `-` lines make it wrong and whose `+` lines make it right. The tests run both.
    const char* text = "";
  };

  explicit Code(Entry entry);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  std::string name() const { return entry_.name; }
  const Entry& entry() const { return entry_; }

 private:
  Entry entry_;
};

std::vector<std::string> finding_codes();

// Throws BadScenario.
const Code& code_named(const std::string& name);

// Throws BadScenario unless `entry` is a code, alone or before a colon.
void require_code(const std::string& entry);

// Whether `code[:glob]` covers a finding in `module`.
bool accepts(const std::string& entry, const std::string& code, const std::string& module);

}  // namespace dpcheck
