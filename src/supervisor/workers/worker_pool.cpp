#include "supervisor/workers/worker_pool.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "protocol/wire.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/stacks.h"
#include "supervisor/workers/trace.h"

namespace dpcheck {
namespace {

using Clock = std::chrono::steady_clock;

// A scenario may download its weights.
constexpr Timeout kLoading{std::chrono::minutes(10), std::chrono::hours(1)};

// The roll call's keys and a worker's log pile up, and so may something in the model. A soak must not grow with them.
constexpr int kMostTrials = 2000;

std::string describe_ending(int wait_status) {
  if (WIFSIGNALED(wait_status))
    return fmt::format("was killed by signal {} ({})", WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
  return fmt::format("exited with status {} in the middle of its work", WEXITSTATUS(wait_status));
}

}  // namespace

std::map<int, Description> WorkerPool::load_scenario(int size, int key, const Load& load) {
  std::map<int, Message> loads;
  for (int rank = 0; rank < size; ++rank) {
    if (rank == std::ssize(members_)) members_.push_back({cluster_.start(rank, runtime_)});
    if (members_[rank].loaded != key) loads[rank] = {encode(Request(load))};
  }
  std::map<int, Description> descriptions;
  if (loads.empty()) return descriptions;
  const Trace trace(load);
  for (auto& [rank, answered] : exchange(loads, kLoading)) {
    members_[rank].loaded = key;
    descriptions[rank] = std::get<Description>(std::move(answered.reply));
  }
  return descriptions;
}

std::vector<Response> WorkerPool::ask(const std::vector<Request>& requests, const std::vector<Descriptor>& records,
                                      Timeout timeout) {
  const Trace trace(requests.front());
  ++serial_;
  std::map<int, Message> messages;
  for (int rank = 0; rank < std::ssize(requests); ++rank) {
    if (rank == std::ssize(members_)) members_.push_back({cluster_.start(rank, runtime_)});
    messages[rank] = {encode(requests[rank]), rank == 0 ? records : std::vector<Descriptor>()};
  }
  std::vector<Response> answers;
  for (auto& [rank, answered] : exchange(messages, timeout)) answers.push_back(std::move(answered));
  return answers;
}

RankPlacement WorkerPool::placement(int rank, int world) {
  static std::atomic<int> last_group = 0;
  if (world > 1 && store_port_ == 0)
    store_port_ = std::get<int>(ask({OpenStore{cluster_.one_host()}}, {}, kLoading)[0].reply);
  // Python has one default group at a time, so going back to an earlier size means meeting anew.
  if (!groups_.contains(world) && runtime_.language == Runtime::Language::python) groups_.clear();
  if (!groups_.contains(world)) groups_[world] = ++last_group;
  return {rank, world, {}, groups_[world], serial_, cluster_.first_address(), store_port_};
}

void WorkerPool::shut_down() {
  members_.clear();
  groups_.clear();
  store_port_ = 0;
  trials_ = 0;
  cards_.clear();
}

void WorkerPool::refresh(const std::vector<int>& cards) {
  const size_t common = std::min(cards.size(), cards_.size());
  const bool moved = !std::equal(cards.begin(), cards.begin() + static_cast<ptrdiff_t>(common), cards_.begin());
  // Python's ranks leave one group to join another, and NCCL may hang unless all of them do.
  const bool shrinks = cards.size() < cards_.size() && runtime_.language == Runtime::Language::python;
  if (moved || shrinks || trials_ >= kMostTrials) shut_down();
  if (cards.size() > cards_.size()) cards_ = cards;
  ++trials_;
}

void WorkerPool::lose(int rank) {
  const bool several = members_.size() > 1;
  const Ending ending = members_[rank].process->end();
  shut_down();
  if (ending.wait_status == kLostWorker) throw CannotCheck(ending.log);
  throw WorkerLost({Failure::Kind::crash,
                    (several ? fmt::format("rank {} ", rank) : "the process ") + describe_ending(ending.wait_status),
                    ending.log,
                    {},
                    0,
                    several ? rank : -1},
                   WIFSIGNALED(ending.wait_status) &&
                       (WTERMSIG(ending.wait_status) == SIGKILL || WTERMSIG(ending.wait_status) == SIGTERM));
}

// A rank that has lost its peer may say so before the peer's own end shows.
void WorkerPool::notice_crash(const std::vector<int>& waiting) {
  std::vector<pollfd> sockets;
  sockets.reserve(waiting.size());
  for (const int rank : waiting) sockets.push_back({members_[rank].process->channel().socket().get(), POLLRDHUP, 0});
  poll(sockets.data(), sockets.size(), waiting.size() > 1 ? 500 : 0);
  for (size_t i = 0; i < waiting.size(); ++i) {
    if (sockets[i].revents != 0) lose(waiting[i]);
  }
}

// No rank is ended before all have shown their stacks, since that would wake the others.
void WorkerPool::give_up(const std::vector<int>& waiting, int asked, Failure::Kind kind, double seconds) {
  Failure failure{kind, fmt::format("the process gave no answer in {:.0f} s", seconds)};
  std::vector<int> stalled;
  std::string bystanders;
  for (int rank = 0; rank < asked; ++rank) {
    if (std::ranges::count(waiting, rank) == 0) {
      bystanders += fmt::format("rank {} had finished\n", rank);
    } else if (const std::string stacks = members_[rank].process->stacks(); asked == 1) {
      failure.traceback = stacks;
    } else if (waits_for_ranks(stacks)) {
      bystanders += fmt::format("rank {} waits for the others:\n{}", rank, stacks);
    } else {
      stalled.push_back(rank);
      failure.traceback += fmt::format("rank {} has stalled:\n{}", rank, stacks);
    }
  }
  shut_down();
  failure.traceback += bystanders;
  if (stalled.size() == 1) failure.replica = stalled.front();
  if (asked > 1) {
    const std::vector<int>& named = stalled.empty() ? waiting : stalled;
    failure.message = fmt::format("rank{} {} gave no answer in {:.0f} s", named.size() > 1 ? "s" : "",
                                  fmt::join(named, ", "), seconds);
  }
  throw WorkerLost(failure);
}

std::map<int, Response> WorkerPool::exchange(const std::map<int, Message>& messages, Timeout timeout) {
  for (const auto& [rank, message] : messages) members_[rank].process->channel().send(message);
  const auto began = Clock::now();
  auto renewed = began;
  double cpu_seconds = members_[0].process->cpu_seconds();
  std::map<int, Response> answers;
  while (answers.size() < messages.size()) {
    std::vector<pollfd> sockets;
    std::vector<int> waiting;
    for (const auto& [rank, message] : messages) {
      if (answers.contains(rank)) continue;
      waiting.push_back(rank);
      sockets.push_back({members_[rank].process->channel().socket().get(), POLLIN, 0});
    }
    poll(sockets.data(), sockets.size(), 100);
    if (interrupted()) throw Interrupted();
    if (const std::string cause = cluster_.broken(); !cause.empty()) {
      shut_down();
      throw CannotCheck(cause);
    }
    for (size_t i = 0; i < waiting.size(); ++i) {
      if (sockets[i].revents == 0) continue;
      const std::optional<Message> message = members_[waiting[i]].process->channel().receive();
      if (!message) lose(waiting[i]);
      Reply reply = decode_reply(message->bytes);
      if (const auto* refusal = std::get_if<Refusal>(&reply)) {
        notice_crash(waiting);
        shut_down();  // the others may be waiting for this one
        // The first host has read the scenario already.
        if (const std::string& host = cluster_.host_of(waiting[i]); host != cluster_.host_of(0))
          throw CannotCheck(fmt::format("on host {}: {}", host, refusal->message));
        if (refusal->bad_scenario) throw BadScenario(refusal->message);
        throw CannotCheck(refusal->message);
      }
      answers[waiting[i]] = {std::move(reply), message->files.empty() ? Descriptor() : message->files[0]};
    }
    if (answers.size() == messages.size() || Clock::now() - renewed < timeout.limit) continue;

    const double before = std::exchange(cpu_seconds, members_[0].process->cpu_seconds());
    const bool busy = timeout.while_busy.count() > 0 && cpu_seconds - before > timeout.limit.count() / 10;
    if (!busy || Clock::now() - began > timeout.while_busy) {
      std::erase_if(waiting, [&](int rank) { return answers.contains(rank); });
      give_up(waiting, messages.rbegin()->first + 1, busy ? Failure::Kind::too_slow : Failure::Kind::hang,
              std::chrono::duration<double>(Clock::now() - began).count());
    }
    renewed = Clock::now();
  }
  return answers;
}

}  // namespace dpcheck
