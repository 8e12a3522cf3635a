#include "os/fence/refusal.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>

#include "os/shell_words.h"

namespace dpcheck {

double monotonic_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void note_refusal(const std::string& folder, const RefusedSend& refused) {
  const std::string draft = folder + "-" + std::to_string(getpid());
  std::ofstream(draft) << refused.what << '\0' << refused.server << '\0' << refused.advice << '\0' << std::fixed
                       << refused.time;
  std::filesystem::rename(draft, folder + "/" + std::to_string(std::hash<std::string>()(to_string(refused))));
}

std::vector<RefusedSend> read_refusals(const std::string& folder) {
  std::vector<RefusedSend> all;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::ifstream file(entry.path());
    RefusedSend& refused = all.emplace_back();
    for (std::string* text : {&refused.what, &refused.server, &refused.advice}) std::getline(file, *text, '\0');
    file >> refused.time;
  }
  std::ranges::sort(all, std::greater(), &RefusedSend::time);
  return all;
}

std::string to_string(const RefusedSend& refused) {
  const std::string target = refused.server.empty() ? "" : " to " + refused.server;
  const std::string option = "--allow-network " + shell_quoted(refused.server) + " would permit it";
  return refused.what + target + " was refused; " + (refused.advice.empty() ? option : refused.advice);
}

}  // namespace dpcheck
