#include "supervisor/hardware/examination.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "supervisor/hardware/versions.h"

namespace dpcheck {
namespace {

using Part = Examine::Part;
using Status = HardwareTest::Status;

Check check_of_loss(const Failure& failure, const std::string& name, const std::string& host, int worker, int device) {
  const bool hang = failure.kind == Failure::Kind::hang;
  const std::string detail =
      failure.replica >= 0 ? failure.message : fmt::format("rank {}: {}", worker, failure.message);
  const HardwareTest test{name,
                          Status::failed,
                          detail,
                          hang ? HardwareTest::Fault::hang : HardwareTest::Fault::crash,
                          hang ? "look for Xid errors in dmesg; if the machine is only busy, raise --timeout"
                               : "look for Xid errors and for the out-of-memory killer in dmesg",
                          device};
  return {test, host, worker, failure.traceback};
}

}  // namespace

Examination::Examination(Cluster& cluster, const DoctorOptions& options, Effort effort)
    : cluster_(cluster),
      options_(options),
      devices_(options.devices.value_or(Devices::real)),
      effort_(effort),
      pool_(std::in_place, cluster, Runtime{Runtime::Language::cpp, !is_real(devices_)}) {}

bool Examination::has_failed() const {
  return std::ranges::any_of(checks_, [](const Check& check) { return check.test.status == Status::failed; });
}

Examination::Answers Examination::ask(Part part, const std::string& name, Placements placements) {
  const std::chrono::duration<double> limit(options_.timeout.value_or(is_real(devices_) ? 90 : 30));
  const int64_t bytes = part == Part::host_memory ? effort_.host_bytes : effort_.gpu_bytes;
  while (!placements.empty()) {
    std::vector<Request> requests(placements.rbegin()->first + 1, Examine{Part::device, devices_, most_gpus_});
    for (const auto& [worker, placement] : placements)
      requests[worker] = Examine{part, devices_, most_gpus_, placement, effort_.seconds, bytes, options_.seed};
    try {
      std::vector<Response> answered = pool_->ask(requests, {}, {limit});
      Answers answers;
      for (const auto& [worker, placement] : placements)
        answers[worker] = std::get<Examine::Answer>(answered[worker].reply);
      return answers;
    } catch (const WorkerLost& lost) {
      const int worker = std::max(lost.failure.replica, 0);
      const auto placement = placements.extract(worker);
      // Among ranks, the one that is silent may only be waiting for another.
      const bool alone = part != Part::collectives || lost.failure.kind == Failure::Kind::crash;
      const int device = placement && alone && placement.mapped().device_indices.size() == 1
                             ? placement.mapped().device_indices[0]
                             : -1;
      checks_.push_back(check_of_loss(lost.failure, name, cluster_.host_of(worker), worker, device));
      if (!placement || part == Part::collectives) break;
    }
  }
  return {};
}

void Examination::note(const Answers& answers) {
  for (const auto& [worker, tests] : answers) {
    for (const HardwareTest& test : tests) {
      const Check check{test, cluster_.host_of(worker)};
      const auto says_the_same = [&](const Check& other) {
        return std::tie(other.host, other.test.name, other.test.device, other.test.peer, other.test.detail) ==
               std::tie(check.host, test.name, test.device, test.peer, test.detail);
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
      checks_, [&](const Check& check) { return check.host == host && check.test.name == "architecture"; }));
}

// A fault of the host, or of a GPU or its path to the host, would show in every later step too.
bool Examination::is_blamed(const std::string& host, int device) const {
  return std::ranges::any_of(checks_, [&](const Check& check) {
    const HardwareTest& test = check.test;
    if (check.host != host) return false;
    if (test.fault == HardwareTest::Fault::host_memory) return true;
    const bool unusable = test.status == Status::failed || (test.name == "kernels" && test.status == Status::skipped);
    return unusable && test.device == device && test.peer < 0;
  });
}

void Examination::drop_blamed_gpus() {
  std::erase_if(places_, [&](const Place& place) { return is_blamed(place.host, place.device); });
}

Examination::Placements Examination::host_placements() const {
  Placements placements;
  for (int worker = 0; worker < cluster_.world(); ++worker) {
    if (cluster_.local_rank(worker) > 0) continue;
    std::set<int> devices;
    for (const Place& place : places_) {
      if (place.host == cluster_.host_of(worker)) devices.insert(place.device);
    }
    placements[worker].device_indices.assign(devices.begin(), devices.end());
  }
  return placements;
}

bool Examination::see_own_cards(const Answers& answers) const {
  std::map<std::string, std::set<std::string>> seen;  // by host, each rank's list of cards
  for (const auto& [worker, tests] : answers) {
    std::string cards;
    for (const HardwareTest& test : tests) cards += test.facts.contains("uuid") ? test.facts.at("uuid") + " " : "";
    seen[cluster_.host_of(worker)].insert(cards);
  }
  return std::ranges::any_of(seen, [](const auto& host) { return host.second.size() > 1; });
}

// Every rank is asked, since ranks on one host can have different environments.
void Examination::examine_stack() {
  Placements placements;
  for (int worker = 0; worker < cluster_.world(); ++worker) placements[worker];
  Answers answers;
  try {
    answers = ask(Part::stack, "versions", placements);
  } catch (const CannotCheck& error) {
    if (!is_real(devices_)) throw;
    // If a worker starts without CUDA's libraries, they were the cause, and it can look for foreign ones.
    devices_ = Devices::virtual_gpu;
    pool_.emplace(cluster_, Runtime{Runtime::Language::cpp, true});
    answers = ask(Part::stack, "versions", placements);
    checks_.push_back(
        {{"CUDA libraries", Status::failed, "torch's CUDA libraries cannot be loaded", HardwareTest::Fault::stack,
          "clear LD_PRELOAD and LD_LIBRARY_PATH, or install torch again in a fresh environment"},
         cluster_.host_of(0),
         -1,
         error.what()});
  }
  if (see_own_cards(answers)) cluster_.tell_ranks_apart();
  note(answers);
  if (answers.size() > 1) checks_.push_back(compare_versions(cluster_, answers));
}

void Examination::choose_gpus() {
  const bool is_virtual = options_.devices == Devices::virtual_gpu;
  for (const auto& [first, placement] : host_placements()) {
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

void Examination::choose_ranks(int world) {
  most_gpus_ = world;
  for (int rank = 0; rank < world; ++rank) {
    const int cards = is_real(devices_) ? count_cards(cluster_.host_of(rank)) : world;
    if (cards > 0) places_.push_back({rank, cluster_.host_of(rank), cluster_.local_rank(rank) % cards});
  }
  drop_blamed_gpus();
}

void Examination::examine_gpus() {
  Placements placements;
  std::set<std::pair<std::string, int>> taken;
  for (const Place& place : places_) {
    if (taken.emplace(place.host, place.device).second) placements[place.worker].device_indices = {place.device};
  }
  note(ask(Part::device, "kernels", placements));
  drop_blamed_gpus();
  // This gives the memory back, and leaves no ruined context behind.
  if (!placements.empty()) pool_->shut_down();
}

void Examination::examine_hosts() {
  note(ask(Part::host_memory, "host memory", host_placements()));
  drop_blamed_gpus();
}

void Examination::examine_peer_copies() {
  Placements placements = host_placements();
  std::erase_if(placements, [&](const auto& entry) {
    const bool too_few = entry.second.device_indices.size() < 2;
    if (too_few) skip("peer copies", cluster_.host_of(entry.first), "needs two GPUs whose own checks pass");
    return too_few;
  });
  note(ask(Part::peer_copies, "peer copies", placements));
}

void Examination::examine_collectives() {
  const int world = static_cast<int>(places_.size());
  if (world < 2) {
    const bool could_share = world == 1 && is_real(devices_) && !has_failed();
    return skip(
        "collectives", cluster_.host_of(0),
        could_share ? "needs two GPUs; --devices shared runs NCCL on one" : "needs two GPUs whose own checks pass");
  }
  pool_->shut_down();  // the first worker has used every GPU, which in exclusive-process mode locks the others out
  Placements placements;
  for (int rank = 0; rank < world; ++rank) {
    placements[places_[rank].worker] = pool_->placement(rank, world);
    placements[places_[rank].worker].device_indices = {places_[rank].device};
  }
  Answers answers;
  try {
    answers = ask(Part::collectives, "collectives", placements);
  } catch (const CannotCheck& error) {
    // An error of NCCL's may be of the network, of a container's limits or of the build, so nothing is blamed.
    throw CannotCheck(std::string("the collectives could not be run: ") + error.what());
  }

  // A collective passes damage on, so a link that peer copies have already shown to be faulty explains it.
  const auto known = std::ranges::find_if(checks_, [](const Check& check) {
    return check.test.fault == HardwareTest::Fault::link && check.test.peer >= 0;
  });
  std::vector<Check> failed;
  for (const auto& [worker, tests] : answers) {
    Check check{tests.at(0), cluster_.host_of(worker)};
    HardwareTest& test = check.test;
    if (test.status != Status::failed) continue;
    if (known != checks_.end()) {
      std::tie(check.host, test.device, test.peer) = std::tie(known->host, known->test.device, known->test.peer);
    } else if (test.peer >= 0) {
      const Place& root = places_[test.peer];
      test.detail += fmt::format(" (GPU {} of {})", root.device, root.host);
      test.peer = root.host == check.host && root.device != test.device ? root.device : -1;
    }
    failed.push_back(check);
  }
  if (failed.empty() && !answers.empty()) note({*answers.begin()});
  checks_.insert(checks_.end(), failed.begin(), failed.end());
}

}  // namespace dpcheck
