#include "os/fence/layout.h"

#include <fstream>

#include "protocol/request.h"

namespace dpcheck {

// Paths are bytes, and may hold anything but a zero.
void FenceLayout::save() const {
  std::ofstream file(scratch + "/layout");
  file << written << '\0';
  for (const std::string& path : own) file << 'd' << path << '\0';
  for (const std::string& path : open) file << 'u' << path << '\0';
  if (!file.flush()) throw CannotCheck(scratch + " cannot be written to");
}

FenceLayout FenceLayout::load(const std::string& scratch) {
  FenceLayout layout{scratch};
  std::ifstream file(scratch + "/layout");
  if (!std::getline(file, layout.written, '\0')) throw CannotCheck(scratch + " holds no fence");
  for (std::string path; std::getline(file, path, '\0');)
    (path.front() == 'd' ? layout.own : layout.open).push_back(path.substr(1));
  return layout;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

}  // namespace dpcheck
