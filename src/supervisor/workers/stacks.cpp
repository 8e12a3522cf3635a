#include "supervisor/workers/stacks.h"

#include <cxxabi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <memory>
#include <regex>
#include <sstream>
#include <thread>

namespace dpcheck {
namespace {

constexpr size_t kMostFrames = 14;  // of one thread
constexpr size_t kLongestName = 100;

// A worker cannot say that it has finished printing, so its log is watched until it stops growing.
std::string printed_after(const Descriptor& log, off_t start) {
  off_t size = start;
  for (int look = 0; look < 25; ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(120));
    const off_t before = std::exchange(size, lseek(log.get(), 0, SEEK_END));
    if (size > start && size == before) break;
  }
  return size > start ? read_file(log, size - start) : "";
}

// From `object(symbol+offset)[address]`. Empty where there is none, or only plumbing.
std::string function_in_frame(const std::string& frame) {
  const size_t open = frame.rfind('(');
  if (open == std::string::npos) return "";
  std::string name = frame.substr(open + 1, frame.find_first_of("+)", open) - open - 1);
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  if (plain) name = plain.get();
  name = name.substr(0, std::min(name.find_first_of("(<"), kLongestName));
  static const std::regex plumbing("^_?Py|^__|(^| )(std|c10)::|::redispatch$|^dpcheck::(OpCall|Widths)::");
  return std::regex_search(name, plumbing) ? "" : name;
}

// Pools keep dozens of idle threads. One at work has been called by dpcheck, by Python or by autograd.
std::string shorten_cpp_stacks(const std::string& printed) {
  static const std::regex at_work(R"(libdpcheck[^/]*\(|_PyEval_|evaluate_function)");
  std::string stacks;
  std::string stack;
  size_t frames = 0;
  bool works = false;
  int callers = 0;
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    if (line.empty()) {
      if (works && frames > 0) stacks += "C++ thread (most recent call first):\n" + stack;
      std::tie(stack, frames, works, callers) = std::tuple("", 0, false, 0);
    } else if (++callers > 1) {  // the first is the signal's handler
      works = works || std::regex_search(line.substr(0, 1000), at_work);
      const std::string function = function_in_frame(line);
      if (!function.empty() && ++frames <= kMostFrames) stack += "  " + function + "\n";
    }
  }
  return stacks;
}

}  // namespace

std::string take_stacks(pid_t worker, bool is_python, const Descriptor& log, size_t log_tail) {
  off_t start = lseek(log.get(), 0, SEEK_END);
  if (is_python && kill(worker, SIGUSR1) == 0) printed_after(log, start);
  static const std::regex outside_python(R"(Thread 0x\w{1,16} [^\n]{1,200}\n  <no Python frame>\n\n?)");
  const std::string before = std::regex_replace(read_file(log, log_tail), outside_python, "");
  start = lseek(log.get(), 0, SEEK_END);
  std::error_code gone;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/" + std::to_string(worker) + "/task", gone))
    syscall(SYS_tgkill, worker, std::stoi(thread.path().filename()), SIGUSR2);
  return before + shorten_cpp_stacks(printed_after(log, start));
}

bool waits_for_ranks(const std::string& stacks) {
  static const std::regex waiting(R"(\n  (dpcheck::RollCall::|c10d::TCPStore::|c10d::[\w:]{0,60}Work\w{0,9}::wait))");
  return std::regex_search(stacks, waiting);
}

}  // namespace dpcheck
