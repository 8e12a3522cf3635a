// Workers of one kind that are asked together, under one deadline.
#pragma once

#include <chrono>

#include "protocol/request.h"
#include "supervisor/workers/cluster.h"

namespace dpcheck {

struct Timeout {
  std::chrono::duration<double> limit{};
  // For work of unknown length: while the first worker computes, the limit starts anew, up to this time in all.
  std::chrono::duration<double> while_busy{};
};

// A worker crashed or did not answer. The whole pool has been ended, since its ranks cannot go on without it.
struct WorkerLost : CannotCheck {
  explicit WorkerLost(Failure what_happened, bool was_killed = false)
      : CannotCheck(what_happened.message + "\n" + what_happened.traceback),
        failure(std::move(what_happened)),
        killed(was_killed) {}
  Failure failure;
  bool killed;  // from outside, as by the kernel when memory runs out: no fault of the model's
};

struct Response {
  Reply reply;
  Descriptor record;
};

class WorkerPool {
 public:
  WorkerPool(Cluster& cluster, Runtime runtime) : cluster_(cluster), runtime_(std::move(runtime)) {}

  // Makes sure of `size` workers that have loaded the scenario known as `key`. Returns what those that had not
  // yet loaded it answered, by rank.
  std::map<int, Description> load_scenario(int size, int key, const Load& load);

  // Request i goes to worker i, and `records` go with the first. Refusals are thrown.
  std::vector<Response> ask(const std::vector<Request>& requests, const std::vector<Descriptor>& records,
                            Timeout timeout);

  // The placement of one of `world` ranks, but for its devices.
  RankPlacement placement(int rank, int world);

  // Ends the workers if they have served for long, or if as ranks they would now be on other real GPUs: NCCL binds a
  // group to its devices. `cards` is empty for any other trial.
  void refresh(const std::vector<int>& cards);

  void shut_down();

 private:
  struct Member {
    std::unique_ptr<WorkerProcess> process;
    int loaded = -1;
  };

  std::map<int, Response> exchange(const std::map<int, Message>& messages, Timeout timeout);
  void notice_crash(const std::vector<int>& waiting);
  [[noreturn]] void lose(int rank);
  [[noreturn]] void give_up(const std::vector<int>& waiting, int asked, Failure::Kind kind, double seconds);

  Cluster& cluster_;
  Runtime runtime_;
  std::vector<Member> members_;
  int store_port_ = 0;
  std::map<int, int> groups_;  // by world
  int serial_ = 0;
  int trials_ = 0;  // of these workers
  std::vector<int> cards_;
};

}  // namespace dpcheck
