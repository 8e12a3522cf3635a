#include "supervisor/report/markup.h"

#include <fmt/format.h>

#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

std::string with_references(const std::string& text, std::string_view special) {
  std::string escaped;
  for (const char letter : spelled_out(text)) {
    if (special.find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += letter == '&'   ? "&amp;"
                 : letter == '<' ? "&lt;"
                 : letter == '>' ? "&gt;"
                                 : fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return escaped;
}

}  // namespace

std::string markup_text(const std::string& text) { return with_references(text, "&<>"); }

std::string markup_attribute(const std::string& text) { return with_references(text, "&<>\"'\n\t"); }

std::string markup_prose(const std::string& text) {
  const std::string escaped = markup_text(text);
  std::string html;
  for (size_t next = 0;;) {
    const size_t opening = escaped.find('`', next);
    const size_t closing = opening == std::string::npos ? opening : escaped.find('`', opening + 1);
    if (closing == std::string::npos) return html + escaped.substr(next);
    html += fmt::format("{}<code>{}</code>", escaped.substr(next, opening - next),
                        escaped.substr(opening + 1, closing - opening - 1));
    next = closing + 1;
  }
}

}  // namespace dpcheck
