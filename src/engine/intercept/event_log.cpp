#include "engine/intercept/event_log.h"

namespace dpcheck {

int& EventLog::replica() {
  thread_local int index = -1;
  return index;
}

void EventLog::note(Event::Kind kind, const std::string& subject, const std::string& detail,
                    const LazyLocation& origin) {
  if (provenance_) note_at(kind, subject, detail, code_.here(), origin);
}

bool EventLog::is_at(const Location& line) const {
  const Location here = code_.here()();
  return here.file == line.file && here.line == line.line;
}

void EventLog::note_tensor(Event::Kind kind, const at::Tensor& tensor, const std::string& detail) {
  if (!provenance_) return;
  const Origin origin = origin_of(tensor);
  const std::string variable = origin.kind == Origin::Kind::computed ? code_.variable_name(tensor) : "";
  note(kind, variable.empty() ? origin.name : variable, detail, origin.made);
}

void EventLog::note_at(Event::Kind kind, const std::string& subject, const std::string& detail, LazyLocation where,
                       LazyLocation origin) {
  constexpr int kMostOfAKind = 2000;  // in one step
  const std::scoped_lock lock(mutex_);
  if (!provenance_ || ++counts_[{kind, step}] > kMostOfAKind) return;
  pending_.push_back({{kind, step, replica(), subject, detail}, std::move(where), std::move(origin)});
}

std::vector<Event> EventLog::events() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Event> events;
  for (const auto& [event, where, origin] : pending_) {
    events.push_back(event);
    if (where) events.back().where = where();
    if (origin) events.back().origin = origin();
  }
  // Threads race, and reports must not.
  std::ranges::stable_sort(events, {}, [](const Event& event) { return std::pair(event.step, event.replica); });
  return events;
}

void EventLog::take_over(const EventLog& earlier) {
  const std::scoped_lock lock(mutex_, earlier.mutex_);
  if (provenance_) std::tie(pending_, origins_) = std::tie(earlier.pending_, earlier.origins_);
}

void EventLog::set_origin(const at::Tensor& tensor, Origin origin) {
  if (!provenance_ || !tensor.defined()) return;
  const std::scoped_lock lock(mutex_);
  origins_.insert_or_assign(tensor.unsafeGetTensorImpl(), Tracked(tensor.getIntrusivePtr(), std::move(origin)));
}

Origin EventLog::origin_of(const at::Tensor& tensor) const {
  const std::scoped_lock lock(mutex_);
  const auto found = origins_.find(tensor.unsafeGetTensorImpl());
  return found == origins_.end() ? Origin() : found->second.second;
}

}  // namespace dpcheck
