#include "supervisor/report/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "supervisor/report/text.h"

namespace dpcheck {

ProgressLine::ProgressLine(bool is_live, std::function<int()> count_runs, std::chrono::milliseconds between_log_lines)
    : is_live_(is_live),
      count_runs_(std::move(count_runs)),
      period_(is_live ? std::chrono::milliseconds(500) : between_log_lines) {}

void ProgressLine::show(const std::string& name, const std::string& doing) {
  const std::scoped_lock lock(mutex_);
  doing_ = fmt::format("{}: {}", name, doing);
  std::ranges::replace(doing_, '\n', ' ');
  if (is_live_) draw(describe());
  if (!ticker_.joinable()) ticker_ = std::jthread([this](const std::stop_token& stop) { tick(stop); });
}

void ProgressLine::clear() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(doing_, "").empty() && is_live_) draw("");
}

void ProgressLine::tick(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, period_, [&] { return stop.stop_requested(); })) {
    if (doing_.empty()) continue;
    is_live_ ? draw(describe()) : static_cast<void>(std::fputs(("dpcheck: " + describe() + "\n").c_str(), stderr));
  }
}

// The figures come first, since a narrow terminal cuts the end off.
std::string ProgressLine::describe() const {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - began_).count();
  const std::string runs = count_runs_ ? fmt::format(", run {}", count_runs_()) : "";
  return fmt::format("[{} s{}] {} ...", seconds, runs, printable(doing_));
}

// Plain spaces and a carriage return, so that NO_COLOR leaves no escape at all.
void ProgressLine::draw(const std::string& line) {
  winsize size{};
  const size_t width = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
  std::fputs(fmt::format("\r{:<{}.{}}\r", line, width, width).c_str(), stderr);
}

}  // namespace dpcheck
