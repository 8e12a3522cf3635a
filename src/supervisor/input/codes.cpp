#include "supervisor/input/codes.h"

#include <fnmatch.h>

#include <map>

#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {
namespace {

std::multimap<int, const Code*>& registered_codes() {
  static std::multimap<int, const Code*> codes;
  return codes;
}

}  // namespace

Code::Code(Entry entry) : entry_(entry) { registered_codes().emplace(entry.place, this); }

std::vector<std::string> finding_codes() {
  std::vector<std::string> names;
  for (const auto& [place, code] : registered_codes()) names.push_back(code->name());
  return names;
}

const Code& code_named(const std::string& name) {
  for (const auto& [place, code] : registered_codes()) {
    if (code->name() == name) return *code;
  }
  throw BadScenario("unknown code `" + name + "`" + suggest(name, finding_codes()));
}

void require_code(const std::string& entry) { code_named(entry.substr(0, entry.find(':'))); }

bool accepts(const std::string& entry, const std::string& code, const std::string& module) {
  if (entry == code) return true;
  if (!entry.starts_with(code + ":")) return false;
  const std::string glob = entry.substr(code.size() + 1);
  // `encoder.*` covers the encoder's own code too.
  return fnmatch(glob.c_str(), module.c_str(), 0) == 0 || glob == module + ".*";
}

}  // namespace dpcheck
