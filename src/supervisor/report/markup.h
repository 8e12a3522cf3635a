// Escapes users' text for HTML and XML.
#pragma once

#include <string>

namespace dpcheck {

// For an element's content. The result holds only characters that XML 1.0 allows.
std::string markup_text(const std::string& text);

// For an attribute in either kind of quotes. Newlines and tabs survive.
std::string markup_attribute(const std::string& text);

// As `markup_text`, with what stands between backticks as <code>.
std::string markup_prose(const std::string& text);

}  // namespace dpcheck
