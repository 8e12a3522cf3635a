// Copies of a run's files between hosts. Each file, and each slot of a board, has one host that writes it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace dpcheck {

// The files that lie directly in one folder.
class FolderMirror {
 public:
  // Calls `send` for each that is new or changed, and did not come from the other side.
  void send_changes(const std::filesystem::path& folder, const std::function<void(const std::filesystem::path&)>& send);
  // It appears whole or not at all.
  void receive(const std::filesystem::path& file, const std::string& content);

 private:
  std::map<std::filesystem::path, std::pair<std::filesystem::file_time_type, uintmax_t>> known_;
};

// The ranks' boards in a run's folder: see engine/script/rank_board.h. Each is named by its number of ranks
// first. A slot begins with its rank's state, which is
// read before the rest and written after it, as the ranks themselves do.
class BoardMirror {
 public:
  explicit BoardMirror(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // The slots of this host's ranks that have changed.
  nlohmann::json changes();
  void apply(const nlohmann::json& slots);

 private:
  using Slot = std::pair<std::string, int>;  // the board's name, and the rank

  std::filesystem::path folder_;
  std::map<Slot, std::vector<uint8_t>> sent_;
  std::set<Slot> foreign_;
};

}  // namespace dpcheck
