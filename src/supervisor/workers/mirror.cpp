#include "supervisor/workers/mirror.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "os/descriptor.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

constexpr size_t kStateBytes = 8;

}  // namespace

void FolderMirror::send_changes(const std::filesystem::path& folder,
                                const std::function<void(const std::filesystem::path&)>& send) {
  std::error_code has_gone;
  for (const auto& entry : std::filesystem::directory_iterator(folder, has_gone)) {
    const std::pair now(entry.last_write_time(has_gone), entry.file_size(has_gone));
    if (!entry.is_regular_file(has_gone) || entry.path().extension() == ".draft") continue;
    if (std::exchange(known_[entry.path()], now) != now) send(entry.path());
  }
}

void FolderMirror::receive(const std::filesystem::path& file, const std::string& content) {
  std::filesystem::create_directories(file.parent_path());
  const std::filesystem::path draft = file.string() + ".mirrored.draft";
  if (!(std::ofstream(draft, std::ios::binary) << content << std::flush))
    throw CannotCheck(file.string() + " cannot be written to");
  known_[file] = {std::filesystem::last_write_time(draft), content.size()};
  std::filesystem::rename(draft, file);
}

nlohmann::json BoardMirror::changes() {
  nlohmann::json slots = nlohmann::json::array();
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().extension() != ".board") continue;
    const Descriptor board(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    const int world = std::stoi(entry.path().filename());
    std::vector<uint8_t> bytes(entry.file_size() / world);
    for (int rank = 0; rank < world && bytes.size() > kStateBytes; ++rank) {
      const Slot slot(entry.path().filename(), rank);
      const auto start = static_cast<off_t>(rank * bytes.size());
      if (foreign_.contains(slot) || pread(board.get(), bytes.data(), kStateBytes, start) < 0 ||
          pread(board.get(), &bytes[kStateBytes], bytes.size() - kStateBytes, start + off_t{kStateBytes}) < 0)
        continue;
      std::vector<uint8_t>& sent = sent_.try_emplace(slot, bytes.size()).first->second;
      if (sent != bytes) slots.push_back({slot.first, rank, nlohmann::json::binary(sent = bytes)});
    }
  }
  return slots;
}

void BoardMirror::apply(const nlohmann::json& slots) {
  for (const nlohmann::json& one : slots) {
    const Slot slot(std::filesystem::path(one.at(0).get<std::string>()).filename(), one.at(1));
    const std::vector<uint8_t>& bytes = one.at(2).get_binary();
    const int world = std::stoi(slot.first);
    foreign_.insert(slot);
    const Descriptor board(open((folder_ / slot.first).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    const auto start = static_cast<off_t>(slot.second * bytes.size());
    if (ftruncate(board.get(), static_cast<off_t>(bytes.size() * world)) != 0 ||
        pwrite(board.get(), &bytes.at(kStateBytes), bytes.size() - kStateBytes, start + off_t{kStateBytes}) < 0 ||
        pwrite(board.get(), bytes.data(), kStateBytes, start) < 0)
      throw_system_error("copying a board");
  }
}

}  // namespace dpcheck
