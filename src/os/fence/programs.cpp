#include "os/fence/programs.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <regex>

#include "os/fence/daemons.h"

namespace dpcheck {
namespace {

constexpr size_t kLongestFirstLine = 256;  // that the kernel reads of a script
constexpr size_t kMostWordsRead = 256;

std::vector<uint64_t> pointers_at(const Tracee& tracee, uint64_t address) {
  std::vector<uint64_t> pointers;
  for (; address != 0 && tracee.read_value<uint64_t>(address) != 0; address += sizeof(uint64_t))
    pointers.push_back(tracee.read_value<uint64_t>(address));
  return pointers;
}

// The kernel would look for the interpreter of a `#!` line among the originals.
bool start_through_interpreter(Tracee& tracee, const FileView& view, const Place& program, int path_index) {
  const std::string real = view.real_path(program);
  if (!S_ISREG(program.type()) || access(real.c_str(), X_OK) != 0) return false;
  std::string head(kLongestFirstLine, '\0');
  head.resize(std::ifstream(real).read(head.data(), kLongestFirstLine).gcount());
  static const std::regex line(R"(#![ \t]*([^ \t\n]+)[ \t]*([^\n]*?)[ \t]*\n)");
  std::smatch parts;
  if (!std::regex_search(head, parts, line, std::regex_constants::match_continuous)) return false;
  const Place interpreter = view.resolve(tracee.absolute(AT_FDCWD, parts[1]), true, tracee.thread());
  if (!interpreter.diverted) return false;
  if (!interpreter.exists()) throw FileError(ENOENT);

  std::vector<uint64_t> words{tracee.push(parts.str(1))};
  if (parts.length(2) > 0) words.push_back(tracee.push(parts.str(2)));
  words.push_back(tracee.argument(path_index));
  const std::vector<uint64_t> given = pointers_at(tracee, tracee.argument(path_index + 1));
  words.insert(words.end(), given.begin() + (given.empty() ? 0 : 1), given.end());
  std::string list;
  for (const uint64_t word : words) list += bytes_of(word);
  tracee.point_argument_at(path_index + 1, list);  // what is pushed ends with a word of zeros
  tracee.point_argument_at(path_index, view.real_path(interpreter));
  return true;
}

}  // namespace

bool start_program(Tracee& tracee, const FileView& view, const Place& program, int path_index) {
  std::vector<std::string> words{tracee.read_path(tracee.argument(path_index))};
  const std::vector<uint64_t> given = pointers_at(tracee, tracee.argument(path_index + 1));
  for (size_t i = 1; i < std::min(given.size(), kMostWordsRead); ++i) words.push_back(tracee.read_text(given[i]));
  if (const std::optional<RefusedSend> refused = refuse_daemon(words, view.layout())) {
    note_refusal(view.layout().refused_sends(), *refused);
    throw FileError(EPERM);
  }
  return start_through_interpreter(tracee, view, program, path_index);
}

}  // namespace dpcheck
