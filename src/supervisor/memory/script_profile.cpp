#include "supervisor/memory/script_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "supervisor/judge/wording.h"
#include "supervisor/memory/growth.h"
#include "supervisor/memory/out_of_memory.h"

namespace dpcheck {
namespace {

constexpr int64_t kLargestCard = int64_t{80} << 30U;  // where no capacity is given
constexpr int64_t kLongestJob = 1'000'000;            // batches
constexpr int64_t kComputable = int64_t{1} << 30U;    // the peak up to which all values can be computed

std::string place_of(const Location& where) {
  return fmt::format("{}:{}", std::filesystem::path(where.file).filename().string(), where.line);
}

std::string size_of(const MarkEntry& mark) {
  if (mark.rows == 0) return "";
  return counted(mark.rows, "row") + (mark.length > 0 ? fmt::format(", the longest of length {}", mark.length) : "");
}

// The stretch in which the batch that is at work was given.
size_t given_in(const GpuHistory& gpu, size_t stretch) {
  while (stretch > 1 && gpu.mark_of(stretch)->moment == Moment::after) --stretch;
  return stretch;
}

std::string describe_moment(const GpuHistory& gpu, size_t stretch, bool has_grown) {
  const MarkEntry* mark = gpu.mark_of(given_in(gpu, stretch));
  if (mark == nullptr) return gpu.process->scans.empty() ? "before the first update has ended" : "in the set-up";
  const LoaderScanEntry* epoch = scan_of(*gpu.process, mark->loader);
  if (epoch == nullptr) return mark->moment == Moment::end ? "at the end" : fmt::format("in update {}", mark->update);
  const std::string loader = "the loader at " + place_of(epoch->site);
  if (mark->moment == Moment::end) return "after an epoch of " + loader;
  if (has_grown) return "in the last batch of " + loader;
  return fmt::format("in batch {}{} of {}", mark->batch, mark->rows > 0 ? " (" + size_of(*mark) + ")" : "", loader);
}

// Of those before the repeats, in which what grows does not count yet.
size_t worst_batch(const GpuHistory& gpu) {
  size_t worst = 0;
  std::set<int> repeated;
  for (size_t stretch = 1; stretch < gpu.stretches.size(); ++stretch) {
    const MarkEntry& mark = *gpu.mark_of(stretch);
    if (mark.moment == Moment::repeat && !repeated.insert(mark.loader).second) continue;
    if (mark.moment == Moment::end || (mark.moment != Moment::repeat && repeated.contains(mark.loader))) continue;
    const int64_t known = worst > 0 ? gpu.stretches[worst].peak : 0;
    if (gpu.stretches[stretch].peak > known + known / 1000) worst = stretch;
  }
  return worst;
}

std::vector<std::pair<int64_t, int64_t>> epoch_curve(const GpuHistory& gpu, const Projection& projection, int loader) {
  const auto growth = std::ranges::find(projection.growths, loader, &LoopGrowth::loader);
  const int64_t slope = growth != projection.growths.end() ? growth->peak_bytes : 0;
  const LoaderScanEntry* epoch = scan_of(*gpu.process, loader);
  std::map<int64_t, int64_t> peaks;
  int64_t given = 0;
  for (size_t stretch = 1; stretch < gpu.stretches.size(); ++stretch) {
    const MarkEntry& mark = *gpu.mark_of(given_in(gpu, stretch));
    if (mark.loader != loader || mark.moment == Moment::possible) continue;
    if (mark.moment == Moment::end || (mark.moment == Moment::repeat && loader >= 0)) break;
    peaks[mark.batch] = std::max(peaks[mark.batch], gpu.stretches[stretch].peak - slope * given++);
  }
  if (peaks.empty()) return {};
  const int64_t usual = peaks.begin()->second;
  for (const auto& [batch, peak] : std::map(peaks))
    peaks.insert({{std::max<int64_t>(batch - 1, 0), usual}, {batch + 1, usual}});
  if (epoch != nullptr) peaks.emplace(std::max(epoch->batches, epoch->scanned), usual);
  for (auto& [batch, peak] : peaks) peak += slope * batch;
  return {peaks.begin(), peaks.end()};
}

Finding describe_growth(const LoopGrowth& growth, const Projection& projection, const MemoryProfile& profile,
                        const Location& made_at) {
  const int64_t capacity = profile.capacity > 0 ? profile.capacity : kLargestCard;
  const int64_t full_at = std::max<int64_t>(capacity - growth.first_peak, 0) / growth.peak_bytes;
  const KeeperEntry keeper = growth.keeper.value_or(KeeperEntry());
  const bool fills_in_loop = !growth.is_released || full_at < growth.batches;
  const std::string when = !fills_in_loop ? profile.job->moment
                           : growth.updates > 0
                               ? fmt::format("at about update {:.0f}", static_cast<double>(full_at) * growth.updates)
                               : fmt::format("at about batch {}", full_at);
  Finding finding{
      .code = kMemoryGrowth.name(),
      .message = fmt::format("{} keeps {} of every batch, so {} will be full {}", quoted_or(keeper.name, "something"),
                             format_bytes(growth.bytes), format_bytes(capacity), when),
      .where = keeper.site.known() ? keeper.site : made_at,
      .subject = keeper.name,
      .evidence = {fmt::format("over {} it never levelled off", counted(growth.seen, "batch"))},
      .fix = keeper.keeps_graph
                 ? "store it with `.detach()`, or as a number with `.item()`; evaluate under `torch.no_grad()`"
                 : "keep running sums in place of the tensors, or move them to the CPU",
      .warning = profile.fits};
  if (growth.is_released)
    finding.evidence.push_back(fmt::format("it is emptied after each epoch of {}, and reaches {} by then",
                                           counted(growth.batches, "batch"),
                                           format_bytes(growth.bytes * growth.batches)));
  finding.evidence.push_back(growth.is_endless ? "the job's length is not known, and it may end before that"
                                               : "the job needs " + format_bytes(projection.peak));
  return finding;
}

std::optional<Finding> judge_job(const GpuHistory& gpu, const Projection& projection, const MemoryProfile& profile) {
  const JobProfile& job = *profile.job;
  const Location made_at = holdings_at(gpu, projection.fullest).last;
  const int64_t batch_need = gpu.stretches[worst_batch(gpu)].peak + gpu.need - gpu.peak();
  for (const LoopGrowth& growth : projection.growths) {
    const int64_t room = (profile.capacity > 0 ? profile.capacity : kLargestCard) - growth.first_peak;
    const bool is_cause = !profile.fits && batch_need <= profile.capacity;
    if (is_cause || (profile.fits && growth.is_endless && room / growth.peak_bytes < kLongestJob))
      return describe_growth(growth, projection, profile, job.lines.empty() ? made_at : job.lines[0].first);
  }
  if (profile.fits) return std::nullopt;
  return Finding{.code = kOutOfMemory.name(),
                 .message = fmt::format("the script needs {}{} {}, and there is room for {}", job.guess ? "about " : "",
                                        job.guess ? format_roughly(job.need) : format_bytes(job.need), job.moment,
                                        format_bytes(profile.capacity)),
                 .where = made_at,
                 .fix = "use fewer or shorter rows in each batch, and accumulate gradients to make up for it",
                 .batch = profile.worst_batch};
}

void describe_scope(const MemoryRun& run, const ProcessMemory& process, ScriptMemory& memory) {
  for (const LoaderScanEntry& epoch : process.scans) {
    const std::string loader = "the loader at " + place_of(epoch.site);
    memory.batches_scanned += epoch.scanned;
    memory.scope.push_back(
        fmt::format("{}: {}, and the largest was run", loader,
                    counted(epoch.scanned, "batch") + (epoch.scanned == 1 ? " was read" : " were read")));
    if (epoch.scanned != epoch.batches)
      memory.not_checked.push_back(fmt::format(
          "{} of {}, which took too long to read",
          epoch.batches < 0 ? "the later batches" : "the other " + counted(epoch.batches - epoch.scanned, "batch"),
          loader));
  }
  if (process.scans.empty()) {
    memory.scope.push_back(counted(process.marks.back().update, "update"));
    if (!run.has_ended) memory.not_checked.emplace_back("later batches, since no DataLoader gives them");
  }
  if (run.failure)
    memory.not_checked.push_back(fmt::format("what follows {}, which fails after a short epoch and on zeros: {}",
                                             place_of(run.failure->site), first_line(run.failure->message)));
  if (!run.failure && !run.has_ended)
    memory.not_checked.push_back(fmt::format("what the script does after update {}", process.marks.back().update));
  if (!process.compiles.empty())
    memory.not_checked.emplace_back("what `torch.compile` saves, since the model ran eagerly");
  if (!process.outcomes.empty()) memory.torch_version = process.outcomes[0].torch;
}

int64_t peak_of(const MemoryRun& run) {
  int64_t peak = 0;
  for (const GpuHistory& gpu : histories_of(run, 0)) peak = std::max(peak, gpu.peak());
  return peak;
}

ScriptMemory predict(MemoryRunner& runner, int64_t capacity, const std::function<void(const std::string&)>& progress) {
  progress("predicting its memory");
  MemoryRun run = runner.predict();
  const bool has_failed = has_failed_early(run);
  if ((has_failed || find_guess(run)) && !run.processes.empty() && peak_of(run) < kComputable) {
    progress("predicting its memory, with all values");
    runner.compute();
    run = runner.predict();
  }
  if (has_failed_early(run))
    throw CannotCheck(
        fmt::format("the script fails{}: {}\n{}",
                    runner.computes() || run.processes.empty() ? "" : " where its large tensors read as zeros",
                    first_line(run.failure->message), run.failure->traceback));
  ScriptMemory memory = profile_run(run, capacity, runner.script().gpus);
  if (runner.computes()) memory.profile.job->guess.reset();
  return memory;
}

}  // namespace

ScriptMemory profile_run(const MemoryRun& run, int64_t capacity, int gpus_of_node, const ScriptMemory* predicted) {
  std::vector<GpuHistory> gpus = histories_of(run, capacity);
  if (gpus.empty()) throw CannotCheck("the script put nothing on a GPU");
  const std::vector<int64_t> strays = take_strays(gpus, gpus_of_node);
  ScriptMemory memory{{.measured = gpus[0].process->history.empty(), .capacity = capacity, .job = JobProfile()}};
  MemoryProfile& profile = memory.profile;
  JobProfile& job = *profile.job;
  size_t neediest = 0;
  std::vector<Projection> projections;
  for (const GpuHistory& gpu : gpus) {
    const size_t place = projections.size();
    const Projection& projection = projections.emplace_back(project(gpu, run.has_ended));
    const int64_t more = projection.peak - gpu.peak() + strays[place];
    GpuPeak& device = profile.devices.emplace_back(gpu.peak() + more, holdings_at(gpu, projection.fullest).parts,
                                                   gpu.reserved + more);
    if (predicted != nullptr && place < predicted->profile.devices.size())
      device.parts = predicted->profile.devices[place].parts;
    device.parts[MemoryPart::kept] = projection.added[projection.fullest];
    device.parts[MemoryPart::other_ranks] = strays[place];
    const int64_t rest = device.peak - std::reduce(device.parts.bytes.begin(), device.parts.bytes.end());
    device.parts[MemoryPart::activations] = std::max<int64_t>(device.parts[MemoryPart::activations] + rest, 0);
    if (gpu.need + more > job.need) std::tie(job.need, neediest) = std::pair(gpu.need + more, place);
    profile.peak = std::max(profile.peak, device.peak);
    job.reserved = std::max(job.reserved, device.reserved);
    job.possible = std::max(job.possible, gpu.possible);
  }
  const GpuHistory& gpu = gpus[neediest];
  const Projection& projection = projections[neediest];
  profile.trial = {.wrapping = gpus.size() > 1 ? Wrapping::wrapper : Wrapping::whole,
                   .devices = Devices::virtual_gpu,
                   .gpus = static_cast<int>(gpus.size())};
  profile.trial.strategy = run.processes.size() > 1 ? StrategyKind::ddp : StrategyKind::dp;
  profile.fits = capacity == 0 || job.need <= capacity;
  job.moment = describe_moment(gpu, projection.fullest, projection.added[projection.fullest] > 0);
  job.lines = holdings_at(gpu, projection.fullest).lines;
  job.guess = find_guess(run);
  job.growth = projection.growths.empty() ? 0 : projection.growths[0].bytes;
  if (const size_t worst = worst_batch(gpu); worst > 0) {
    const MarkEntry& mark = memory.worst.emplace(*gpu.mark_of(given_in(gpu, worst)));
    std::tie(profile.worst_batch, profile.worst_size) = std::pair(mark.batch, size_of(mark));
    job.step_curve = curve_of(gpu, worst);
    job.epoch_curve = epoch_curve(gpu, projection, mark.loader);
    if (const LoaderScanEntry* epoch = scan_of(*gpu.process, mark.loader)) memory.usual_length = epoch->usual_length;
  }
  if (predicted != nullptr) {
    const JobProfile& other = *predicted->profile.job;
    std::tie(job.lines, job.possible, job.step_curve) = std::tie(other.lines, other.possible, other.step_curve);
  }
  describe_scope(run, *gpu.process, memory);
  memory.finding = judge_job(gpu, projection, profile);
  if (memory.finding) std::tie(memory.finding->trial, memory.finding->of_script) = std::pair(profile.trial, true);
  return memory;
}

ScriptMemory profile_script(MemoryRunner& runner, int64_t capacity, bool measures,
                            const std::function<void(const std::string&)>& progress) {
  const Devices devices = runner.script().devices;
  if (!measures || !is_real(devices)) return predict(runner, capacity, progress);
  std::optional<ScriptMemory> predicted;
  std::string obstacle;
  try {
    predicted = predict(runner, capacity, progress);
  } catch (const CannotCheck& error) {
    obstacle = first_line(error.what());
  }
  // Replicas on one card share its allocator, which cannot tell them apart.
  if (predicted && devices == Devices::shared && predicted->profile.trial.has_replicas()) return *predicted;
  progress("measuring its memory");
  const MemoryRun run = runner.measure();
  if (!has_failed_early(run) && !(run.failure && run.failure->is_out_of_memory)) {
    ScriptMemory memory = profile_run(run, capacity, runner.script().gpus, predicted ? &*predicted : nullptr);
    memory.profile.trial.devices = devices;
    if (!predicted) memory.not_checked.push_back("the peak's parts, since " + obstacle);
    return memory;
  }
  const std::string failure = first_line(run.failure->message);
  if (!predicted) throw CannotCheck(fmt::format("the script fails: {}\n{}", failure, run.failure->traceback));
  predicted->not_checked.push_back("the figures on the card, where the script fails: " + failure);
  if (run.failure->is_out_of_memory && devices == Devices::real && !predicted->finding) {
    predicted->profile.fits = false;
    predicted->finding =
        Finding{.code = kOutOfMemory.name(),
                .message = "the script runs out of memory on the card, though the prediction fits",
                .where = run.failure->site,
                .evidence = {failure},
                .fix = "see with `nvidia-smi` whether other processes hold the card, or use fewer rows",
                .trial = predicted->profile.trial};
  }
  return *predicted;
}

}  // namespace dpcheck
