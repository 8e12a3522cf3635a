// Says on stderr what is being done: in one live line on a terminal, and now and then in a log.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace dpcheck {

class ProgressLine {
 public:
  // `count_runs` may be empty.
  ProgressLine(bool is_live, std::function<int()> count_runs,
               std::chrono::milliseconds between_log_lines = std::chrono::seconds(30));

  void show(const std::string& name, const std::string& doing);
  // Until the next `show`, nothing is written.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  void tick(const std::stop_token& stop);
  std::string describe() const;
  static void draw(const std::string& line);

  const bool is_live_;
  const std::function<int()> count_runs_;
  const Clock::time_point began_ = Clock::now();
  const std::chrono::milliseconds period_;
  std::mutex mutex_;
  std::string doing_;
  std::jthread ticker_;
};

}  // namespace dpcheck
