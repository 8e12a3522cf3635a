// An operator that works once one of its tensors is cast.
#include "supervisor/diagnose/rescue.h"

namespace dpcheck {

const Code kDtypeMismatch({.name = "dtype-mismatch", .place = 270, .text = R"entry(
An operator gets a dtype that it or its weights cannot take.

Most often, float64 data from NumPy meets float32 weights. Some operators also take fewer dtypes on a GPU than on the
CPU: a matrix product of integers is one.

Convert the data where it is loaded, with `.float()` or `.to(weight.dtype)`.

@@ --strategy dp
 import torch
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
-    yield torch.randn(8, 3, dtype=torch.float64)
+    yield torch.randn(8, 3, dtype=torch.float64).float()
)entry"});

namespace {

std::optional<Diagnosis> cast_dtypes(const FailedTrial& given) {
  const auto rescued = rescue_with(given, repair::kCastDtypes);
  const auto events = rescued ? rescued->run.events(Event::Kind::cast) : std::vector<Event>();
  if (!rescued || events.empty()) return std::nullopt;
  const char* fix =
      "convert it where it is made, with `.float()`, `.long()` or `.to(weight.dtype)`; NumPy's arrays are float64 "
      "unless told otherwise";
  return Diagnosis{{from_events(events, given, kDtypeMismatch, fix, "converted")}, rescued->trial};
}

std::optional<Diagnosis> pass_autocast_on(const FailedTrial& given) {
  const Trial trial = given.trial.with(repair::kReplicaAutocast);
  if (!given.outcome.lost_autocast || given.assess(trial).lost_autocast) return std::nullopt;
  return Diagnosis{
      {{.code = kDtypeMismatch.name(),
        .message = "the step asks for bfloat16, and DataParallel's replicas compute in float16",
        .where = given.place(),
        .evidence =
            {"their threads inherit that autocast is on, but not its dtype; float16 overflows where bfloat16 does not"},
        .fix = "enter `torch.autocast(\"cuda\", torch.bfloat16)` inside `forward`, or use DDP",
        .repair = "the step's dtype set in each replica"}},
      trial};
}

const Experiment kPassAutocastOnExperiment(Stage::seen, 90, pass_autocast_on);
const Experiment kCastDtypesExperiment(Stage::arguments, 30, cast_dtypes);

}  // namespace

}  // namespace dpcheck
