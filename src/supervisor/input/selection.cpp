#include "supervisor/input/selection.h"

#include <deque>
#include <sstream>

#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {
namespace {

class Selector {
 public:
  Selector(const std::string& expression, const std::string& text) : expression_(expression), text_(lower_case(text)) {
    std::string spaced;
    for (const char letter : lower_case(expression))
      spaced += letter == '(' || letter == ')' ? std::string{' ', letter, ' '} : std::string{letter};
    std::istringstream stream(spaced);
    for (std::string word; stream >> word;) words_.push_back(word);
    require(words_.size() < 1000);
  }

  bool whole() {
    const bool selected = words_.empty() || any();
    require(words_.empty());
    return selected;
  }

 private:
  void require(bool condition) const {
    if (!condition) throw BadScenario("-k cannot read `" + expression_ + "`");
  }

  bool take(const std::string& word) {
    const bool next = !words_.empty() && words_.front() == word;
    if (next) words_.pop_front();
    return next;
  }

  bool any() {
    bool selected = all();
    while (take("or")) selected = all() || selected;
    return selected;
  }

  bool all() {
    bool selected = one();
    while (take("and")) selected = one() && selected;
    return selected;
  }

  bool one() {
    if (take("not")) return !one();
    if (take("(")) {
      const bool selected = any();
      require(take(")"));
      return selected;
    }
    require(!words_.empty() && words_.front() != ")" && words_.front() != "and" && words_.front() != "or");
    const bool occurs = text_.find(words_.front()) != std::string::npos;
    words_.pop_front();
    return occurs;
  }

  const std::string& expression_;
  std::string text_;
  std::deque<std::string> words_;
};

}  // namespace

bool selects(const std::string& expression, const std::string& text) { return Selector(expression, text).whole(); }

}  // namespace dpcheck
