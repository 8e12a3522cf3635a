#include "supervisor/diagnose/checks.h"

#include <array>

namespace dpcheck {
namespace {

// In the order of CheckId: each name, and what a script lacks if the check does not apply to it.
constexpr auto kChecks = std::to_array<std::pair<const char*, const char*>>({
    {"run", "the script did not run"},
    {"collectives", "no ranks ran to their end"},
    {"branches", "no rank met a condition on a value of its own"},
    {"devices", "there are no ranks"},
    {"file-order", "no rank wrote a file"},
    {"checkpoint-keys", "no state dict was loaded"},
    {"checkpoint-parts", "no sharded model was saved with `torch.save`"},
    {"buffer-order", "no ranks wrap a model with buffers in DDP"},
    {"equal-weights", "no ranks made updates with copies of a weight"},
    {"frozen-weights", "no ranks trained with weights that no optimiser holds"},
    {"optimizer-parameters", "no optimiser made a step"},
    {"schedule", "no scheduler made a step on several GPUs"},
    {"distinct-rows", "no ranks trained"},
    {"coverage", "no ranks trained on a loader whose indices could be compared"},
    {"rows", "no ranks trained on a stream, or on data sets that differ"},
    {"reshuffling", "no ranks began a second epoch over a loader"},
    {"draws", "no ranks drew numbers for each of their own rows"},
    {"updates", "no update was compared"},
    {"clipping", "no gradient of an update that agrees was clipped"},
    {"steps", "no optimiser stepped in an update that agrees"},
    {"late-updates", "nothing changed after the first updates, or those do not agree"},
    {"metrics", "no ranks evaluated after updates that agree"},
    {"outputs", "no ranks saved a table of results after an evaluation"},
    {"restart", "no checkpoint was saved between two updates on several GPUs"},
    {"memory", "no GPU's capacity is known; --gpu-memory gives one"},
    {"soak", "no --soak was asked for"},
    {"hard-splits", "no model was called in a single process"},
});

}  // namespace

Checks::Checks() {
  for (const auto& [name, reason] : kChecks) all_.push_back({name, Claim::Status::not_applicable, reason});
}

void Checks::set(CheckId id, Claim::Status status, const std::string& text) {
  Claim& check = all_.at(static_cast<size_t>(id));
  if (status == check.status && check.text.find(text) == std::string::npos) check.text += "; " + text;
  if (status > check.status) check = {check.name, status, text};
}

void Checks::skip_the_rest(const std::string& reason) {
  for (Claim& check : all_) {
    if (check.status == Claim::Status::not_applicable) check.text = reason;
  }
}

std::vector<std::string> Checks::texts(Claim::Status status) const {
  std::vector<std::string> found;
  for (const Claim& check : all_) {
    if (check.status == status) found.push_back(check.text);
  }
  return found;
}

std::string to_string(Claim::Status status) {
  return status == Claim::Status::held ? "held" : status == Claim::Status::failed ? "failed" : "skipped";
}

}  // namespace dpcheck
