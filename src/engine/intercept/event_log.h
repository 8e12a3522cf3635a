// What happened during a trial, and where each tensor came from. Replicas write to it from their threads.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "engine/intercept/interceptor.h"
#include "engine/intercept/user_code.h"
#include "protocol/observation.h"

namespace dpcheck {

struct Origin {
  enum class Kind { computed, argument, parameter, buffer };
  Kind kind = Kind::computed;
  std::string name;  // of the tensor, or of the argument that its values stem from
  LazyLocation made;
};

class EventLog {
 public:
  EventLog(UserCode& code, bool provenance) : code_(code), provenance_(provenance) {}

  // Without provenance, events and origins are dropped, so that an ordinary trial pays nothing for them.
  bool provenance() const { return provenance_; }

  void note(Event::Kind kind, const std::string& subject, const std::string& detail = "",
            const LazyLocation& origin = {});
  void note_tensor(Event::Kind kind, const at::Tensor& tensor, const std::string& detail);
  void note_at(Event::Kind kind, const std::string& subject, const std::string& detail, LazyLocation where,
               LazyLocation origin = {});
  std::vector<Event> events() const;

  // Its events and origins, if this one keeps any.
  void take_over(const EventLog& earlier);

  void set_origin(const at::Tensor& tensor, Origin origin);
  Origin origin_of(const at::Tensor& tensor) const;

  UserCode& code() const { return code_; }
  // Whether the user's code is at this line now.
  bool is_at(const Location& line) const;

  std::atomic<int> step = -1;
  std::atomic<bool> inside_call = false;

  // The replica or shard that this thread runs, or -1.
  static int& replica();

 private:
  struct Pending {
    Event event;
    LazyLocation where;
    LazyLocation origin;
  };
  // The weak reference keeps the address from being used again.
  using Tracked = std::pair<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>, Origin>;

  UserCode& code_;
  bool provenance_;
  mutable std::mutex mutex_;
  std::vector<Pending> pending_;
  std::map<std::pair<Event::Kind, int>, int> counts_;
  std::unordered_map<const c10::TensorImpl*, Tracked> origins_;
};

// Marks this thread as running one replica, in the user's code.
class ReplicaScope {
 public:
  explicit ReplicaScope(int index) : before_(std::exchange(EventLog::replica(), index)) {}
  ReplicaScope(const ReplicaScope&) = delete;
  ReplicaScope& operator=(const ReplicaScope&) = delete;
  ~ReplicaScope() { EventLog::replica() = before_; }

 private:
  Intercepting on_{true};
  int before_;
};

}  // namespace dpcheck
