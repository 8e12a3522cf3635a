#include "supervisor/hardware/examination.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "supervisor/hardware/versions.h"

namespace dpcheck {
namespace {

using Part = Examine::Part;
using Status = Probe::Status;

Check check_of_loss(const Failure& failure, const std::string& name, const std::string& host, int worker, int device) {
  const bool hang = failure.kind == Failure::Kind::hang;
  const std::string detail =
      failure.replica >= 0 ? failure.message : fmt::format("rank {}: {}", worker, failure.message);
  const Probe probe{name,
                    Status::failed,
                    detail,
                    hang ? "hang" : "crash",
                    hang ? "look for Xid errors in dmesg; if the machine is only busy, raise --timeout"
                         : "look for Xid errors and for the out-of-memory killer in dmesg",
                    device};
  return {probe, host, worker, failure.traceback};
}

}  // namespace

Examination::Examination(Cluster& cluster, const DoctorOptions& options, Effort effort)
    : cluster_(cluster),
      options_(options),
      devices_(options.devices.value_or(Devices::real)),
      effort_(effort),
      crew_(std::in_place, cluster, Runtime{Runtime::Language::native, !is_real(devices_)}) {}

bool Examination::has_failed() const {
  return std::ranges::any_of(checks_, [](const Check& check) { return check.probe.status == Status::failed; });
}

Examination::Answers Examination::ask(Part part, const std::string& name, Seats seats) {
  const std::chrono::duration<double> limit(options_.timeout.value_or(is_real(devices_) ? 90 : 30));
  const int64_t bytes = part == Part::host_memory ? effort_.host_bytes : effort_.gpu_bytes;
  while (!seats.empty()) {
    std::vector<Request> requests(seats.rbegin()->first + 1, Examine{Part::device, devices_, most_gpus_});
    for (const auto& [worker, seat] : seats)
      requests[worker] = Examine{part, devices_, most_gpus_, seat, effort_.seconds, bytes, options_.seed};
    try {
      std::vector<Answered> answered = crew_->ask(requests, {}, {limit});
      Answers answers;
      for (const auto& [worker, seat] : seats) answers[worker] = std::get<Examine::Answer>(answered[worker].reply);
      return answers;
    } catch (const WorkerLost& lost) {
      const int worker = std::max(lost.failure.replica, 0);
      const auto seat = seats.extract(worker);
      // Among ranks, the one that is silent may only be waiting for another.
      const bool alone = part != Part::collectives || lost.failure.kind == Failure::Kind::crash;
      const int device =
          seat && alone && seat.mapped().device_indices.size() == 1 ? seat.mapped().device_indices[0] : -1;
      checks_.push_back(check_of_loss(lost.failure, name, cluster_.host_of(worker), worker, device));
      if (!seat || part == Part::collectives) break;
    }
  }
  return {};
}

void Examination::note(const Answers& answers) {
  for (const auto& [worker, probes] : answers) {
    for (const Probe& probe : probes) {
      const Check check{probe, cluster_.host_of(worker)};
      const auto says_the_same = [&](const Check& other) {
        return std::tie(other.host, other.probe.name, other.probe.device, other.probe.peer, other.probe.detail) ==
               std::tie(check.host, probe.name, probe.device, probe.peer, probe.detail);
      };
      if (std::ranges::none_of(checks_, says_the_same)) checks_.push_back(check);
    }
  }
}

void Examination::skip(const std::string& name, const std::string& host, const std::string& reason) {
  checks_.push_back({{name, Status::skipped, reason}, host});
}

int Examination::count_cards(const std::string& host) const {
  return static_cast<int>(std::ranges::count_if(
      checks_, [&](const Check& check) { return check.host == host && check.probe.name == "architecture"; }));
}

// A fault of the host, or of a GPU or its path to the host, would show in every later step too.
bool Examination::is_blamed(const std::string& host, int device) const {
  return std::ranges::any_of(checks_, [&](const Check& check) {
    const Probe& probe = check.probe;
    if (check.host != host) return false;
    if (probe.code == "faulty-host-memory") return true;
    const bool unusable =
        probe.status == Status::failed || (probe.name == "kernels" && probe.status == Status::skipped);
    return unusable && probe.device == device && probe.peer < 0;
  });
}

void Examination::drop_blamed_gpus() {
  std::erase_if(places_, [&](const Place& place) { return is_blamed(place.host, place.device); });
}

Examination::Seats Examination::host_seats() const {
  Seats seats;
  for (int worker = 0; worker < cluster_.world(); ++worker) {
    if (cluster_.local_rank(worker) > 0) continue;
    std::set<int> devices;
    for (const Place& place : places_) {
      if (place.host == cluster_.host_of(worker)) devices.insert(place.device);
    }
    seats[worker].device_indices.assign(devices.begin(), devices.end());
  }
  return seats;
}

// Every rank is asked, since ranks on one host can have different environments.
void Examination::examine_stack() {
  Seats seats;
  for (int worker = 0; worker < cluster_.world(); ++worker) seats[worker];
  Answers answers;
  try {
    answers = ask(Part::stack, "versions", seats);
  } catch (const CannotCheck& error) {
    if (!is_real(devices_)) throw;
    // If a worker starts without CUDA's libraries, they were the cause, and it can look for foreign ones.
    devices_ = Devices::virtual_gpu;
    crew_.emplace(cluster_, Runtime{Runtime::Language::native, true});
    answers = ask(Part::stack, "versions", seats);
    checks_.push_back({{"CUDA libraries", Status::failed, "torch's CUDA libraries cannot be loaded", "stack-mismatch",
                        "clear LD_PRELOAD and LD_LIBRARY_PATH, or install torch again in a fresh environment"},
                       cluster_.host_of(0),
                       -1,
                       error.what()});
  }
  note(answers);
  if (answers.size() > 1) checks_.push_back(compare_versions(cluster_, answers));
}

void Examination::choose_gpus() {
  const bool is_virtual = options_.devices == Devices::virtual_gpu;
  for (const auto& [first, seat] : host_seats()) {
    const std::string& host = cluster_.host_of(first);
    const int cards = count_cards(host);
    const bool distinct = !is_virtual && options_.devices != Devices::shared;
    if (!is_virtual && !has_failed() &&
        cards < (distinct && options_.gpus > 0 ? options_.gpus
                 : options_.devices            ? 1
                                               : 0)) {
      throw CannotCheck(fmt::format("{} has {} usable GPUs, fewer than --gpus or --devices asks for", host, cards));
    }
    const int wanted = options_.gpus > 0 ? options_.gpus : distinct ? cards : 2;
    const int count = is_virtual ? wanted : distinct || cards == 0 ? std::min(cards, wanted) : wanted;
    if (count == 0) skip("GPUs", host, "none can be used, so no GPU's memory, arithmetic or copies were tried");
    most_gpus_ = std::max(most_gpus_, count);
    for (int worker = first, place = 0; place < count; ++worker) {
      if (cluster_.host_of(worker) == host) places_.push_back({worker, host, device_index(devices_, place++, cards)});
    }
  }
  std::ranges::sort(places_, {}, &Place::worker);
  drop_blamed_gpus();
}

void Examination::choose_gpu(int device) {
  most_gpus_ = device + 1;
  if (options_.devices == Devices::virtual_gpu || device < count_cards(cluster_.host_of(0)))
    places_ = {{0, cluster_.host_of(0), device}};
  drop_blamed_gpus();
}

void Examination::examine_gpus() {
  Seats seats;
  std::set<std::pair<std::string, int>> taken;
  for (const Place& place : places_) {
    if (taken.emplace(place.host, place.device).second) seats[place.worker].device_indices = {place.device};
  }
  note(ask(Part::device, "kernels", seats));
  drop_blamed_gpus();
  // This gives the memory back, and leaves no ruined context behind.
  if (!seats.empty()) crew_->dismiss();
}

void Examination::examine_hosts() {
  note(ask(Part::host_memory, "host memory", host_seats()));
  drop_blamed_gpus();
}

void Examination::examine_peer_copies() {
  Seats seats = host_seats();
  std::erase_if(seats, [&](const auto& entry) {
    const bool too_few = entry.second.device_indices.size() < 2;
    if (too_few) skip("peer copies", cluster_.host_of(entry.first), "needs two GPUs whose own checks pass");
    return too_few;
  });
  note(ask(Part::peer_copies, "peer copies", seats));
}

void Examination::examine_collectives() {
  const int world = static_cast<int>(places_.size());
  if (world < 2) {
    const bool could_share = world == 1 && is_real(devices_) && !has_failed();
    return skip(
        "collectives", cluster_.host_of(0),
        could_share ? "needs two GPUs; --devices shared runs NCCL on one" : "needs two GPUs whose own checks pass");
  }
  Seats seats;
  for (int rank = 0; rank < world; ++rank) {
    seats[places_[rank].worker] = crew_->seat(rank, world);
    seats[places_[rank].worker].device_indices = {places_[rank].device};
  }
  Answers answers;
  try {
    answers = ask(Part::collectives, "collectives", seats);
  } catch (const CannotCheck& error) {
    // An error of NCCL's may be of the network, of a container's limits or of the build, so nothing is blamed.
    throw CannotCheck(std::string("the collectives could not be run: ") + error.what());
  }

  // A collective passes damage on, so a link that peer copies have already shown to be faulty explains it.
  const auto known = std::ranges::find_if(
      checks_, [](const Check& check) { return check.probe.code == "faulty-link" && check.probe.peer >= 0; });
  std::vector<Check> failed;
  for (const auto& [worker, probes] : answers) {
    Check check{probes.at(0), cluster_.host_of(worker)};
    Probe& probe = check.probe;
    if (probe.status != Status::failed) continue;
    if (known != checks_.end()) {
      std::tie(check.host, probe.device, probe.peer) = std::tie(known->host, known->probe.device, known->probe.peer);
    } else if (probe.peer >= 0) {
      const Place& root = places_[probe.peer];
      probe.detail += fmt::format(" (GPU {} of {})", root.device, root.host);
      probe.peer = root.host == check.host && root.device != probe.device ? root.device : -1;
    }
    failed.push_back(check);
  }
  if (failed.empty() && !answers.empty()) note({*answers.begin()});
  checks_.insert(checks_.end(), failed.begin(), failed.end());
}

}  // namespace dpcheck
