#include "os/fence/layout.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "os/fence/server.h"
#include "protocol/request.h"

namespace dpcheck {

bool FenceLayout::is_ours(const std::string& path) const {
  return is_within(path, scratch) ||
         std::ranges::any_of(own, [&](const std::string& folder) { return is_within(path, folder); });
}

bool FenceLayout::opens_all_files() const { return std::ranges::count(open, "/") > 0; }

bool FenceLayout::opens_network() const { return std::ranges::count(servers, kAnyServer) > 0; }

// The working folder is shared even if it lies there, and so is the way to it.
size_t FenceLayout::private_part(const std::string& path) const {
  const std::string_view root = is_within(path, "/tmp") ? "/tmp" : kSharedMemory;
  if (!is_within(path, root) || (is_within(path, working_folder) && is_within(working_folder, root))) return 0;
  for (size_t end = root.size(); end < path.size();) {
    end = std::min(path.find('/', end + 1), path.size());
    if (!is_within(working_folder, std::string_view(path).substr(0, end))) return end;
  }
  return 0;
}

// Paths are bytes, and may hold anything but a zero.
void FenceLayout::save() const {
  std::ofstream file(scratch + "/layout");
  file << written << '\0' << working_folder << '\0';
  for (const std::string& peer : peers) file << 'p' << peer << '\0';
  for (const std::string& server : closed) file << 'c' << server << '\0';
  for (const std::string& path : own) file << 'd' << path << '\0';
  for (const std::string& path : open) file << 'u' << path << '\0';
  for (const std::string& server : servers) file << 's' << server << '\0';
  if (!file.flush()) throw CannotCheck(scratch + " cannot be written to");
}

FenceLayout FenceLayout::load(const std::string& scratch) {
  FenceLayout layout{scratch};
  std::ifstream file(scratch + "/layout");
  if (!std::getline(file, layout.written, '\0')) throw CannotCheck(scratch + " holds no fence");
  std::getline(file, layout.working_folder, '\0');
  const std::map<char, std::vector<std::string>*> lists{
      {'d', &layout.own}, {'u', &layout.open}, {'s', &layout.servers}, {'p', &layout.peers}, {'c', &layout.closed}};
  for (std::string entry; std::getline(file, entry, '\0');) lists.at(entry.front())->push_back(entry.substr(1));
  if (const char* node = std::getenv("DPCHECK_OWN_FOLDERS")) layout.node_mark = std::string(kNodeMark) + node;
  return layout;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

}  // namespace dpcheck
