// The system calls that name a file, an address or a process, and the filter that stops a process at each.
#pragma once

#include <cstdint>

namespace dpcheck {

inline constexpr int kNoArgument = -1;

// Which arguments give a path.
struct PathArguments {
  int folder = kNoArgument;  // a descriptor that a relative path starts from
  int path = kNoArgument;
};

struct FileCall {
  enum class Effect : uint8_t {
    read,
    open,
    open_how,
    execute,
    overwrite,
    change,
    take_lock,
    create,
    remove,
    remove_folder,
    rename,
    link,
    list,
    working_folder,
    bind,
    listen,
    own_address,
    connect,
    send,
    send_message,
    send_messages,
    signal_process,
  };
  long number = 0;
  Effect effect = Effect::read;
  PathArguments first;
  bool follows = true;  // a link at the path's end, unless the flags say otherwise
  int flags = kNoArgument;
  PathArguments second;
};

const FileCall* find_file_call(long number);

// For this process and all that it starts. Returns whether the kernel took it.
bool filter_file_calls();

}  // namespace dpcheck
