#include "engine/cpp/call_sites.h"

#include <c10/util/Logging.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <link.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <regex>
#include <sstream>

#include "os/spawn.h"

namespace dpcheck {
namespace {

thread_local LazyLocation error_site;

bool is_library_object(const std::string& path) {
  static const std::regex libraries(
      R"(/lib(torch|c10|dpcheck\.|dpcheck_virtual|dpcheck_cuda|stdc\+\+|c\.|gomp|gtest)[^/]*$)");
  return std::regex_search(path, libraries);
}

bool is_library_source(const std::string& file) {
  static const std::regex headers(
      R"(^\?\?|^/usr/(include|lib)/|/include/(c\+\+|torch|ATen|c10|dpcheck|gtest)/|/engine/cpp/)");
  return std::regex_search(file, headers);
}

// Empty where binutils is missing: findings then have no line.
std::string run_addr2line(const std::string& object, uintptr_t offset) {
  return run_program({"addr2line", "-Cfi", "-e", object, fmt::format("{:#x}", offset)}).output;
}

Location resolve_afresh(void* address) {
  Dl_info symbol{};
  link_map* object = nullptr;
  if (dladdr1(address, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  const std::string path =
      *object->l_name != '\0' ? object->l_name : std::filesystem::read_symlink("/proc/self/exe").string();
  if (is_library_object(path)) return {};
  // A return address is one past its call.
  std::istringstream lines(run_addr2line(path, reinterpret_cast<uintptr_t>(address) - object->l_addr - 1));
  for (std::string function, place; std::getline(lines, function) && std::getline(lines, place);) {
    const size_t colon = place.rfind(':');
    const int line = colon == std::string::npos ? 0 : static_cast<int>(std::strtol(&place[colon + 1], nullptr, 10));
    if (line == 0 || is_library_source(place)) continue;
    function =
        std::regex_replace(function, std::regex(R"(\(anonymous namespace\)::|dpcheck::models::|operator\(\))"), "");
    return {place.substr(0, colon), line, function.substr(0, function.find('('))};
  }
  return {};
}

Location resolve(void* address) {
  static std::mutex mutex;
  static std::map<void*, Location> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(address)) known[address] = resolve_afresh(address);
  return known[address];
}

}  // namespace

LazyLocation cpp_site(bool outermost) {
  constexpr int kMostFrames = 96;
  std::vector<void*> frames(kMostFrames);
  frames.resize(backtrace(frames.data(), kMostFrames));
  if (outermost) std::ranges::reverse(frames);
  return [frames = std::move(frames)] {
    for (void* frame : frames) {
      if (Location location = resolve(frame); location.known()) return location;
    }
    return Location();
  };
}

void note_error_sites() {
  c10::SetStackTraceFetcher(std::function<std::string()>([] {
    error_site = cpp_site();
    return std::string();
  }));
}

Location take_error_site() {
  const LazyLocation site = std::exchange(error_site, nullptr);
  return site ? site() : Location();
}

}  // namespace dpcheck
