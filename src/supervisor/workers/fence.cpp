#include "supervisor/workers/fence.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "os/fence/file_view.h"
#include "os/fence/keeper.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStaging = ".running";

std::string normal(const fs::path& path) {
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

bool can_trace(const Permissions& allowed) {
  FenceLayout wanted{.servers = allowed.servers};
  std::ranges::transform(allowed.files, std::back_inserter(wanted.open), normal);
  const std::string obstacle = fence_obstacle();
  if (!obstacle.empty() && !(wanted.opens_all_files() && wanted.opens_network())) {
    throw CannotCheck("the script was not started, because your files and servers could not be protected from it: " +
                      obstacle + ". To run it unprotected, several times, use --allow-write / --allow-network '*'");
  }
  return obstacle.empty();
}

fs::path fastest_folder() {
  const fs::path memory = kSharedMemory;
  return access(memory.c_str(), W_OK) == 0 ? memory : fs::temp_directory_path();
}

}  // namespace

std::vector<std::string> keeper_command() {
  return {fs::read_symlink("/proc/self/exe"), "keep", std::to_string(getpid()), ""};
}

Fence::Fence(const fs::path& out, std::string name, const Permissions& allowed)
    : out_(normal(out)),
      name_(std::move(name)),
      reads_kept_files_(allowed.reads_kept_files),
      is_traced_(can_trace(allowed)),
      had_out_(fs::exists(out_)),
      scratch_(fastest_folder()),
      staging_(out_ / kStaging, {out_ / kStaging, had_out_ ? out_ / kStaging : out_}),
      layout_{.scratch = scratch_.path(),
              .written = staging_.path(),
              .servers = allowed.servers,
              .peers = allowed.peers,
              .closed = allowed.closed,
              .working_folder = normal(working_folder_)} {
  std::ranges::transform(allowed.files, std::back_inserter(layout_.open), normal);
  layout_.save();
  for (const std::string& folder : {layout_.refused_sends(), layout_.sockets()}) fs::create_directory(folder);
  reset();
}

void Fence::reset() const {
  for (const std::string& layer :
       {layout_.marks(), layout_.written_in_memory(), staging_.path().string(), layout_.refused_sends()}) {
    if (fs::exists(layer)) empty_folder(layer);
  }
  fs::remove(layout_.refusals());
  fs::create_directory(layout_.marks());
  fs::create_directory(layout_.written_in_memory());
  // A script that looks for its newest checkpoint must not find another run's.
  const FileView view(layout_);
  view.hide(scratch_.path());
  for (const fs::directory_entry& entry : fs::directory_iterator(out_)) {
    if (entry.path().filename() == kStaging || (!reads_kept_files_ && is_folder_of_changes(entry.path(), name_)))
      view.hide(entry.path());
  }
  if (!had_out_) view.hide(out_);
  for (const auto& [path, copy] : patched) {
    const Place place = view.resolve(path, true);
    if (place.open || !is_traced_) throw CannotCheck("there can be no copy of " + path + " to try an edit on");
    const std::string stand_in = view.prepare_change(place, false);
    fs::permissions(stand_in, fs::perms::owner_write, fs::perm_options::add);
    std::ofstream(stand_in, std::ios::binary) << std::ifstream(copy, std::ios::binary).rdbuf();
  }
}

std::unique_ptr<FenceFiles> Fence::files_as(FenceFiles::Listing listing) const {
  return std::make_unique<FenceFiles>(layout_, out_ / kStaging, std::move(listing));
}

std::vector<std::string> Fence::command() const {
  std::vector<std::string> words = keeper_command();
  if (is_traced_) words.back() = layout_.scratch;
  return words;
}

void Fence::open(const fs::path& folder) {
  layout_.own.push_back(normal(folder));
  layout_.save();
}

bool Fence::share_files(const fs::path& written) {
  layout_.written = fs::is_directory(written) ? written : staging_.path();
  layout_.save();
  return layout_.written == written;
}

void Fence::start_python_with(const std::string& line) const {
  fs::remove(layout_.python_start());
  if (!line.empty()) std::ofstream(layout_.python_start()) << line << '\n';
}

std::string Fence::refusal() const {
  std::string why;
  std::getline(std::ifstream(layout_.refusals()), why);
  return why;
}

std::map<std::string, std::string> Fence::written_files() const {
  std::map<std::string, std::string> files;
  for (const fs::path& copy : files_below(layout_.written)) {
    const std::string path = "/" / copy.lexically_relative(layout_.written);
    if (!fs::is_symlink(copy) && !patched.contains(path) && copy.extension() != ".pyc") files[path] = copy;
  }
  return files;
}

FileChanges Fence::keep_changes(bool fill_caches, bool has_gone_well, const fs::path& pretence) const {
  const fs::file_time_type until = !fill_caches           ? fs::file_time_type::min()
                                   : fs::exists(pretence) ? fs::last_write_time(pretence)
                                                          : fs::file_time_type::max();
  const fs::file_time_type before = has_gone_well && !reads_kept_files_ ? began_ : fs::file_time_type::min();
  return dpcheck::keep_changes(layout_, {out_, name_, working_folder_, until, before});
}

void Fence::fill_caches(const fs::path& pretence) const {
  const FileChanges kept = keep_changes(true, false, pretence);
  if (!kept.folder.empty()) fs::remove_all(kept.folder);
}

}  // namespace dpcheck
