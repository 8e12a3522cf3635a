#include "os/fence/layout.h"

#include <algorithm>
#include <fstream>

#include "os/fence/server.h"
#include "protocol/request.h"

namespace dpcheck {

bool FenceLayout::is_ours(const std::string& path) const {
  return is_within(path, scratch) ||
         std::ranges::any_of(own, [&](const std::string& folder) { return is_within(path, folder); });
}

bool FenceLayout::opens_all_files() const { return std::ranges::count(open, "/") > 0; }

bool FenceLayout::opens_network() const { return std::ranges::count(servers, kAnyServer) > 0; }

// Paths are bytes, and may hold anything but a zero.
void FenceLayout::save() const {
  std::ofstream file(scratch + "/layout");
  file << written << '\0';
  for (const std::string& path : own) file << 'd' << path << '\0';
  for (const std::string& path : open) file << 'u' << path << '\0';
  for (const std::string& server : servers) file << 's' << server << '\0';
  if (!file.flush()) throw CannotCheck(scratch + " cannot be written to");
}

FenceLayout FenceLayout::load(const std::string& scratch) {
  FenceLayout layout{scratch};
  std::ifstream file(scratch + "/layout");
  if (!std::getline(file, layout.written, '\0')) throw CannotCheck(scratch + " holds no fence");
  for (std::string path; std::getline(file, path, '\0');)
    (path.front() == 'd' ? layout.own : path.front() == 'u' ? layout.open : layout.servers).push_back(path.substr(1));
  return layout;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

}  // namespace dpcheck
