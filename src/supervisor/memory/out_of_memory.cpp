// Memory that ran out, whether torch says so or cuDNN hides it behind an error of its own.
#include <fmt/format.h>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"
#include "supervisor/memory/measure.h"
#include "supervisor/memory/out_of_memory.h"

namespace dpcheck {

const Code kOutOfMemory({.name = "out-of-memory", .place = 280, .text = R"entry(
A step needs more memory than the GPU has.

Activations grow with the rows and the length of a batch, so one long batch can end a run that was going well.
DataParallel also gathers all outputs on the first GPU. cuDNN may report a failed allocation as
`CUDNN_STATUS_EXECUTION_FAILED`.

Use fewer rows in a step and accumulate gradients, limit the length, or reduce large outputs to a loss inside `forward`.

@@ --strategy dp --gpu-memory 16MiB
 import torch
 from torch import nn


 def model():
     return nn.Linear(3, 4096)


 def batches():
-    yield torch.randn(1280, 3)
+    yield torch.randn(32, 3)
)entry"});

namespace {

constexpr double kNearlyFull = 0.7;  // cuDNN and the allocator's gaps may take the rest

// What the failing batch would take on a GPU without limit, or 0.
int64_t predict_need(const FailedTrial& given) {
  Trial trial = without_limit(given.trial, Devices::virtual_gpu);
  trial.batches.resize(given.step() + 1);
  try {
    return peak_bytes(given.runner().run(trial), given.step());
  } catch (const CannotCheck&) {
    return 0;
  }
}

int64_t room(const FailedTrial& given) {
  const CardMemory card = given.outcome.run.fullest_card();
  const int64_t limit = given.runner().gpu_memory();
  if (card.total == 0) return limit;
  return limit > 0 ? std::min(limit, card.room()) : card.room();
}

// A length at which all the rows fit, found by halving, or 0.
int length_that_fits(const FailedTrial& given) {
  Trial trial = for_measuring(given.trial);
  trial.batches = {given.trial.batches.at(given.step())};
  const BatchSummary* summary = summary_of(trial.batches[0].index, given.runner().description());
  int& length = trial.batches[0].max_length;
  for (length = summary != nullptr ? summary->max_length / 2 : 0; length > 0; length /= 2) {
    const std::optional<Failure> failure = given.runner().run(trial).failure;
    if (!failure) return length;
    if (failure->kind != Failure::Kind::out_of_memory) break;
  }
  return 0;
}

Diagnosis describe_shortage(const FailedTrial& given, int64_t need, const std::optional<int>& rows) {
  const BatchRecipe& batch = given.trial.batches.at(given.step());
  Finding finding{.code = kOutOfMemory.name(),
                  .message = fmt::format("batch {} ({}) does not fit in the GPU's memory", batch.index,
                                         describe_batch(batch, given.runner().description())),
                  .where = given.failure().where,
                  .fix =
                      "use fewer or shorter rows in each batch, and accumulate gradients to make up for it; `dpcheck "
                      "memory` shows where the memory goes",
                  .repair = counted(rows.value_or(0), "row"),
                  .replica = given.failure().replica};
  if (need > 0 && room(given) > 0)
    finding.evidence.push_back(
        fmt::format("it needs about {}, and there is room for {}", format_bytes(need), format_bytes(room(given))));
  if (const std::string others = describe_neighbours(given.outcome.run, given.trial.gpus + 2); !others.empty()) {
    finding.evidence.push_back(others);
    const CardMemory card = given.outcome.run.fullest_card();
    if (const int64_t limit = given.runner().gpu_memory(); need > 0 && need < (limit > 0 ? limit : card.total)) {
      finding.message =
          fmt::format("other processes leave too little of GPU {} for batch {}", card.device, batch.index);
      finding.fix = "wait for them, or choose other GPUs with CUDA_VISIBLE_DEVICES";
    }
  }
  const bool fewer_fit = rows > 0 && *rows < std::ssize(rows_of(batch, given.runner().description()));
  const int length = rows == 0 ? length_that_fits(given) : 0;
  if (rows == 0) {
    finding.evidence.emplace_back("not even one row fits");
    finding.repair = fmt::format("the rows cut to a length of {}", length);
  }
  if (rows > 0 && !fewer_fit)
    finding.evidence.emplace_back("by itself this batch fits, so what earlier steps have kept takes its room");
  return {.findings = {finding}, .proven = fewer_fit || length > 0};
}

std::optional<int> rows_that_fit(const FailedTrial& given) {
  if (room(given) <= 0 || given.failure().step < 0) return std::nullopt;
  return most_rows(given.runner(), given.trial, given.trial.batches.at(given.step()), room(given));
}

std::optional<Diagnosis> out_of_memory(const FailedTrial& given) {
  if (!given.raised(Failure::Kind::out_of_memory)) return std::nullopt;
  if (given.is_script()) {
    return Diagnosis{{{.code = kOutOfMemory.name(),
                       .message = "the script runs out of GPU memory",
                       .where = given.failure().where,
                       .fix = "use fewer or shorter rows in each batch, and accumulate gradients to make up for it"}}};
  }
  return describe_shortage(given, predict_need(given), rows_that_fit(given));
}

std::optional<Diagnosis> disguised_shortage(const FailedTrial& given) {
  if (!given.raised() || room(given) <= 0 || given.trial.devices == Devices::cpu || given.is_script())
    return std::nullopt;
  const int64_t need = predict_need(given);
  if (static_cast<double>(need) < kNearlyFull * static_cast<double>(room(given))) return std::nullopt;
  const std::optional<int> rows = rows_that_fit(given);
  Diagnosis diagnosis = describe_shortage(given, need, rows);
  return diagnosis.proven || need > room(given) ? std::optional(diagnosis) : std::nullopt;
}

const Experiment kOutOfMemoryExperiment(Stage::seen, 20, out_of_memory);
const Experiment kDisguisedShortageExperiment(Stage::obscure_error, 10, disguised_shortage);

}  // namespace

}  // namespace dpcheck
