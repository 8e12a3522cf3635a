#include "virtual_gpu/cards.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include "virtual_gpu/memory.h"

namespace dpcheck::virtual_gpu {
namespace {

constexpr const char* kAssertText = "CUDA error: device-side assert triggered";

struct PlayedCard {
  std::string name;
  std::string state;
  bool has_context = false;
  bool poisoned = false;
};

std::vector<PlayedCard> played;
std::mutex played_mutex;

std::filesystem::path card_file(const std::string& name) {
  const char* folder = std::getenv("DPCHECK_VIRTUAL_CARDS");
  return std::filesystem::path(folder != nullptr ? folder : "") / name;
}

// The lock lasts as long as the process does.
bool lock_card(const PlayedCard& card) {
  const int file = open(card_file(card.name).c_str(), O_RDONLY | O_CLOEXEC);
  if (flock(file, LOCK_EX | LOCK_NB) == 0) return true;
  close(file);
  return false;
}

}  // namespace

int read_cards() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream listed(visible != nullptr ? visible : "");
  played.clear();
  for (PlayedCard card;; card = {}) {
    card.name = std::to_string(played.size());
    if (visible != nullptr && !std::getline(listed, card.name, ',')) break;
    std::ifstream file(card_file(card.name));
    if (!file) break;
    file >> card.state;
    played.push_back(card);
  }
  plays_cards = true;
  return static_cast<int>(played.size());
}

const std::string& card_name(c10::DeviceIndex device) { return played.at(device).name; }

const std::string& card_state(c10::DeviceIndex device) { return played.at(device).state; }

void use_card(c10::DeviceIndex device) {
  const std::scoped_lock lock(played_mutex);
  PlayedCard& card = played.at(device);
  TORCH_CHECK(!card.poisoned, kAssertText);
  TORCH_CHECK(card.state != "unsupported", "CUDA error: no kernel image is available for execution on the device");
  card.has_context = card.has_context || (card.state != "busy" && (card.state != "exclusive" || lock_card(card)));
  TORCH_CHECK(card.has_context, "CUDA error: CUDA-capable device(s) is/are busy or unavailable");
}

void poison_card(c10::DeviceIndex device) {
  const std::scoped_lock lock(played_mutex);
  played.at(device).poisoned = true;
  TORCH_CHECK(false, kAssertText);
}

int64_t foreign_bytes(c10::DeviceIndex device) {
  constexpr int64_t kLeftFree = 4 << 20;
  return plays_cards && card_state(device) == "crowded" ? total_bytes() - kLeftFree : 0;
}

}  // namespace dpcheck::virtual_gpu
