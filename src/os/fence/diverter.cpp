#include "os/fence/diverter.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "os/fence/descriptor_calls.h"
#include "os/fence/programs.h"
#include "os/fence/python_start.h"
#include "os/fence/signals.h"

namespace dpcheck {
namespace {

int folder_in(const Tracee& tracee, PathArguments arguments) {
  return arguments.folder == kNoArgument ? AT_FDCWD : static_cast<int>(tracee.argument(arguments.folder));
}

// Empty where the call means the descriptor itself.
std::string path_in(const Tracee& tracee, PathArguments arguments) {
  const bool given = arguments.path != kNoArgument && tracee.argument(arguments.path) != 0;
  return given ? tracee.read_path(tracee.argument(arguments.path)) : "";
}

// A last slash asks for a folder, so it stays.
void redirect(Tracee& tracee, PathArguments arguments, const Place& place, const std::string& real) {
  if (!place.diverted && (real == place.path || place.path.empty())) return;
  tracee.point_argument_at(arguments.path, path_in(tracee, arguments).ends_with('/') ? real + "/" : real);
}

}  // namespace

Diverter::Diverter(const FenceLayout& layout)
    : view_(layout), network_(view_), starts_python_(std::filesystem::exists(layout.python_start())) {}

Place Diverter::resolve(const Tracee& tracee, int folder, const std::string& path, bool follow) const {
  return view_.resolve(tracee.absolute(folder, path), follow, tracee.thread());
}

void Diverter::read(Tracee& tracee, const FileCall& call, bool follow) {
  const std::string path = path_in(tracee, call.first);
  if (path.empty()) return;
  if (path.starts_with(kQuestions))
    return tracee.answer(network_.answer(tracee, path.substr(kQuestions.size())) ? 0 : -ENOENT);
  const bool names_folder = path.ends_with('/') || path.ends_with("/.");
  const Place place = resolve(tracee, folder_in(tracee, call.first), path, follow || names_folder);
  if (starts_python_ && is_python_start(place.path))
    return tracee.point_argument_at(call.first.path, view_.layout().python_start());
  if (!place.exists()) return tracee.answer(-ENOENT);
  if (starts_python_ && call.effect == FileCall::Effect::open) {
    if (const std::string why = unwatched_torch(place.path, tracee.thread()); !why.empty()) return refuse(tracee, why);
  }
  if (call.effect == FileCall::Effect::execute && start_program(tracee, view_, place, call.first.path)) return;
  redirect(tracee, call.first, place, view_.real_path(place));
}

void Diverter::open(Tracee& tracee, const FileCall& call, unsigned flags) {
  const bool creates = (flags & O_CREAT) != 0;
  const bool exclusive = creates && (flags & O_EXCL) != 0;
  const bool follow = (flags & O_NOFOLLOW) == 0 && !exclusive;
  const bool writes = (flags & (O_ACCMODE | O_TRUNC)) != 0;
  if ((flags & O_PATH) != 0 || (!creates && !writes)) return read(tracee, call, follow);

  const Descriptor lock = view_.lock();
  const Place place = resolve(tracee, folder_in(tracee, call.first), path_in(tracee, call.first), follow);
  if (exclusive || (creates && !place.exists()))
    return redirect(tracee, call.first, place, view_.prepare_creation(place));
  if (!place.exists()) throw FileError(ENOENT);
  std::string real = view_.real_path(place);
  if (writes && !place.open && place.written == 0 && S_ISFIFO(place.original))
    throw RefusedWrite(place.path, "it is a pipe to another program");
  if (writes && !place.open && (S_ISREG(place.type()) || (flags & O_TMPFILE) == O_TMPFILE)) {
    if (access(real.c_str(), W_OK) != 0) throw FileError(errno);
    real = view_.prepare_change(place, (flags & O_TRUNC) == 0);
  }
  redirect(tracee, call.first, place, real);
}

// Limits on how a path is resolved would not hold for another path. Callers that get ENOSYS use `openat`.
void Diverter::open_how(Tracee& tracee, const FileCall& call) {
  constexpr uint64_t kResolveInRoot = 0x10;
  const auto [flags, mode, limits] = tracee.read_value<std::array<uint64_t, 3>>(tracee.argument(2));
  if ((limits & kResolveInRoot) != 0) throw FileError(ENOSYS);
  open(tracee, call, flags);
  if (limits != 0 && tracee.is_changed()) throw FileError(ENOSYS);
}

void Diverter::change(Tracee& tracee, const FileCall& call, bool follow) const {
  const Descriptor lock = view_.lock();
  const std::string path = path_in(tracee, call.first);
  if (path.empty() && call.first.folder == kNoArgument) throw FileError(ENOENT);
  if (path.empty()) return change_open_file(tracee, view_, call);
  const Place place = resolve(tracee, folder_in(tracee, call.first), path, follow);
  redirect(tracee, call.first, place, view_.prepare_change(place));
}

void Diverter::change_names(Tracee& tracee, const FileCall& call, unsigned flags) const {
  using enum FileCall::Effect;
  const Descriptor lock = view_.lock();
  const auto place_of = [&](PathArguments arguments, bool follow = false) {
    return resolve(tracee, folder_in(tracee, arguments), path_in(tracee, arguments), follow);
  };
  const Place first = place_of(call.first, call.effect == link && (flags & AT_SYMLINK_FOLLOW) != 0);
  if (call.effect == create) return redirect(tracee, call.first, first, view_.prepare_creation(first));
  if (call.effect == remove || call.effect == remove_folder) {
    if (first.open && !first.diverted) return;
    view_.remove(first, call.effect == remove_folder || (flags & AT_REMOVEDIR) != 0);
    return tracee.answer(0);
  }
  const Place second = place_of(call.second);
  if (call.effect == link) {
    redirect(tracee, call.second, second, view_.prepare_creation(second));
    return redirect(tracee, call.first, first, view_.prepare_change(first));
  }
  view_.rename(first, second, flags);
  tracee.answer(0);
}

void Diverter::tell_working_folder(Tracee& tracee) const {
  const std::string real = tracee.path_of(AT_FDCWD);
  const std::string seen = view_.seen_path(real);
  if (seen == real || real.ends_with(" (deleted)")) return;
  if (seen.size() >= tracee.argument(1)) throw FileError(ERANGE);
  tracee.write(tracee.argument(0), seen + '\0');
  tracee.answer(std::ssize(seen) + 1);
}

void Diverter::refuse(Tracee& tracee, const std::string& why) const {
  std::ofstream(view_.layout().refusals(), std::ios::app) << why + "\n";
  tracee.answer(-EPERM);
}

void Diverter::dispatch(Tracee& tracee, const FileCall& call) {
  using Effect = FileCall::Effect;
  const unsigned flags = call.flags == kNoArgument ? 0 : tracee.argument(call.flags);
  const bool follow = call.follows && (flags & AT_SYMLINK_NOFOLLOW) == 0;
  switch (call.effect) {
    case Effect::read:
    case Effect::execute:
      return read(tracee, call, follow);
    case Effect::open:
      return open(tracee, call, flags);
    case Effect::open_how:
      return open_how(tracee, call);
    case Effect::overwrite:
      return open(tracee, call, O_WRONLY | O_CREAT | O_TRUNC);
    case Effect::change:
      return change(tracee, call, follow);
    case Effect::take_lock:
      return lock_open_file(tracee, view_);
    case Effect::list:
      return listings_.answer(tracee, view_, starts_python_);
    case Effect::working_folder:
      return tell_working_folder(tracee);
    case Effect::bind:
      return network_.bind(tracee);
    case Effect::listen:
      return network_.listen(tracee);
    case Effect::own_address:
      return network_.getsockname(tracee);
    case Effect::connect:
      return network_.connect(tracee);
    case Effect::send:
      return network_.sendto(tracee);
    case Effect::send_message:
      return network_.sendmsg(tracee);
    case Effect::send_messages:
      return network_.sendmmsg(tracee);
    case Effect::signal_process:
      return guard_signal(tracee, view_.layout());
    default:
      return change_names(tracee, call, flags);
  }
}

void Diverter::divert(Tracee& tracee) {
  const FileCall* call = find_file_call(tracee.number());
  // A filter of the script's own may have asked for a tracer. Without one, this is the answer.
  if (call == nullptr) return tracee.answer(-ENOSYS);
  try {
    dispatch(tracee, *call);
  } catch (const FileError& error) {
    tracee.answer(-error.number);
  } catch (const std::filesystem::filesystem_error& error) {
    tracee.answer(-error.code().value());
  } catch (const RefusedWrite& refused) {
    refuse(tracee, refused.what());
  }
}

}  // namespace dpcheck
