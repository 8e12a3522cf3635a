#include "supervisor/check/patch_search.h"

#include <fmt/format.h>

#include <fstream>
#include <list>
#include <nlohmann/json.hpp>

#include "os/installation.h"
#include "os/spawn.h"
#include "supervisor/judge/wording.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

constexpr int kMostPatchedChecks = 10;
constexpr size_t kMostStacked = 5;

struct Proposal {
  std::string title;
  PatchedFiles files;
  Patch patch;  // with all the edits before it
};

const Finding* first_to_mend(const ScenarioResult& result) {
  const auto found =
      std::ranges::find_if(result.findings, [&](const Finding& one) { return result.is_unexpected(one); });
  return found == result.findings.end() ? nullptr : &*found;
}

bool has_lost(const ScenarioResult& after, const ScenarioResult& before, const Finding& finding) {
  const auto is_like = [&](const Finding& one) {
    return one.code == finding.code && one.subject == finding.subject && one.where.function == finding.where.function;
  };
  return !after.unreadable &&
         std::ranges::count_if(after.findings, is_like) < std::ranges::count_if(before.findings, is_like);
}

// A patch must not pass by using fewer GPUs.
bool stays_parallel(const ScenarioResult& after, const ScenarioResult& before) {
  return std::ranges::all_of(before.runs, [&](const RunResult& run) {
    const auto is_same = [&](const RunResult& other) {
      return other.strategy == run.strategy && other.gpus == run.gpus && other.status != RunResult::Status::skipped;
    };
    return !run.strategy || run.status == RunResult::Status::skipped || std::ranges::any_of(after.runs, is_same);
  });
}

std::string lost_check(const ScenarioResult& after, const ScenarioResult& before) {
  for (size_t i = 0; i < before.checks.all().size(); ++i) {
    const Claim& check = after.checks.all()[i];
    if (before.checks.all()[i].status == Claim::Status::held && check.status != Claim::Status::held) return check.name;
  }
  return "";
}

class PatchSearch {
 public:
  PatchSearch(const PatchTrials& trials, const Progress& progress, const ScenarioResult& original)
      : trials_(trials), progress_(progress), original_(original) {}

  std::vector<Proposal> propose(const Finding& finding, const PatchedFiles& so_far, bool is_glance = false) {
    using nlohmann::json;
    const std::filesystem::path folder = folders_.emplace_back().path();
    json places = json::array({{finding.where.file, finding.where.line}});
    for (const Related& related : finding.related) places.push_back({related.where.file, related.where.line});
    const bool has_ranks = finding.trial.traits().process_per_gpu;
    const json about{{"code", finding.code},   {"subject", finding.subject},     {"places", places},
                     {"has_ranks", has_ranks}, {"is_script", finding.of_script}, {"script", original_.file.path}};
    std::ofstream(folder / "request.json")
        << json{{"finding", about}, {"patched", so_far}, {"is_glance", is_glance}}.dump(-1, ' ', false,
                                                                                        json::error_handler_t::replace);
    std::vector<std::string> command = python_command("dpcheck._edits.propose");
    command.push_back(folder);
    if (const Finished run = run_program(command); !run.succeeded) throw CannotCheck(run.output);
    std::vector<Proposal> proposals;
    for (const json& one : json::parse(std::ifstream(folder / "answer.json"))) {
      std::ifstream diff(folder / fmt::format("{}.diff", proposals.size()), std::ios::binary);
      Proposal& proposal = proposals.emplace_back(
          Proposal{one.at("title"), one.at("files"), {{std::istreambuf_iterator<char>(diff), {}}}});
      for (const json& edit : one.at("replacements"))
        proposal.patch.replacements.push_back({edit.at("file"), edit.at("first"), edit.at("count"), edit.at("text")});
    }
    return proposals;
  }

  // NOLINTNEXTLINE(misc-no-recursion): at most kMostStacked deep
  std::optional<Patch> mend(const ScenarioResult& state, const PatchedFiles& so_far) {
    const Finding* finding = first_to_mend(state);
    if (finding == nullptr || mended.size() == kMostStacked) return std::nullopt;
    for (const Proposal& proposal : propose(*finding, so_far)) {
      if (++checks > kMostPatchedChecks) break;
      progress_("trying a patch for " + finding->code);
      const ScenarioResult after = check(proposal.files);
      if (interrupted()) throw Interrupted();
      if (!has_lost(after, state, *finding) || (after.findings.empty() && after.status() != 0)) continue;
      mended.emplace_back(finding->code, proposal.title);
      if (std::optional<Patch> patch = after.status() == 0 ? finish(proposal, after) : mend(after, proposal.files))
        return patch;
      if (const Finding* left = first_to_mend(after); left != nullptr && obstacle.empty())
        obstacle = fmt::format("an edit removes `{}`, but `{}` is then left", finding->code, left->code);
      mended.pop_back();
    }
    return std::nullopt;
  }

  std::vector<std::pair<std::string, std::string>> mended;  // codes, with the titles of their edits
  std::string obstacle;
  int checks = 0;

 private:
  ScenarioResult check(const PatchedFiles& files) const {
    try {
      return trials_.check(files);
    } catch (const CannotCheck& error) {
      return {.doubts = {error.what()}};  // such an edit is no fix
    }
  }

  std::optional<Patch> finish(const Proposal& proposal, const ScenarioResult& after) {
    if (!stays_parallel(after, original_)) return std::nullopt;
    const std::string lost = lost_check(after, original_);
    const std::string harm = lost.empty() ? trials_.find_harm(proposal.files) : "loses the check `" + lost + "`";
    if (harm.empty()) return proposal.patch;
    obstacle = "an edit passes the check, but " + harm;
    return std::nullopt;
  }

  const PatchTrials& trials_;
  const Progress& progress_;
  const ScenarioResult& original_;
  std::list<TemporaryFolder> folders_;
};

}  // namespace

void find_patch(const PatchTrials& trials, const Options& options, const Progress& progress, ScenarioResult& result) {
  const Finding* first = first_to_mend(result);
  if (first == nullptr || !options.offers_patches || interrupted()) return;
  PatchSearch search(trials, progress, result);
  try {
    if (!options.proves_patches) {
      result.findings.at(first - result.findings.data()).has_proposal = !search.propose(*first, {}, true).empty();
      return;
    }
    const std::optional<Patch> patch = search.mend(result, {});
    if (!patch)
      return result.notes.push_back("no patch: " + (!search.obstacle.empty() ? search.obstacle
                                                    : search.checks == 0
                                                        ? fmt::format("dpcheck has no edit for this `{}`", first->code)
                                                        : "no edit that was tried removes the finding"));
    for (Finding& finding : result.findings) {
      if (!result.is_unexpected(finding)) continue;
      finding.patch = *patch;
      const auto edit = std::ranges::find(search.mended, finding.code, &decltype(search.mended)::value_type::first);
      finding.fix = (edit != search.mended.end() ? *edit : search.mended.front()).second;
      if (edit != search.mended.end() && search.mended.size() > 1) search.mended.erase(edit);
    }
  } catch (const CannotCheck& error) {
    result.warnings.push_back(std::string("dpcheck has failed in its search for a patch: ") + error.what());
  } catch (const Interrupted&) {
    result.notes.emplace_back("no patch: the search was interrupted");
  }
}

std::vector<std::set<Repair>> repairs_to_run_alone(const ScenarioResult& result) {
  std::set<Repair> rescues{repair::kMoveStrays, repair::kLengthsToCpu, repair::kCastDtypes, repair::kWithoutCudnn};
  for (const Finding& finding : result.findings) {
    if (finding.code == "lengths-on-gpu") rescues.insert({repair::kKeepOnCpu, finding.subject});
  }
  std::vector<std::set<Repair>> choices{{}, rescues, rescues, rescues};
  choices[2].insert({repair::kFindUnused, repair::kNoReentry, repair::kKeepBuffers});
  choices[3].insert(repair::kStaticGraph);
  return choices;
}

std::optional<bool> compute_alike(TrialRunner& runner, const TrialRun& original, const TrialRun& patched,
                                  const Trial& trial, int steps) {
  if (original.records.empty() || patched.records.empty()) return std::nullopt;
  std::vector<TensorError> errors = runner.compute(Compare{false, false, 1}, {original.records[0], patched.records[0]});
  // An edit may transpose an output, or turn an attribute into a buffer.
  const bool has_gradients = std::ranges::count(errors, TensorRole::gradient, &TensorError::role) > 0;
  std::erase_if(errors, [&](const TensorError& error) {
    const bool is_new = error.role == TensorRole::buffer && error.mismatch == TensorError::Mismatch::extra;
    return error.step >= steps || is_new || (has_gradients && error.role == TensorRole::output);
  });
  if (errors.empty()) return std::nullopt;
  const std::map<int, double> scales = largest_gradients(errors);
  const double rounding = trial.precision == Precision::float64 ? 1e-6 : 1e-3;
  return std::ranges::all_of(errors, [&](const TensorError& error) {
    return error.mismatch == TensorError::Mismatch::none &&
           error.error_l2 <= rounding * std::max(error.norm_l2, 1e-3 * scales.at(error.step));
  });
}

}  // namespace dpcheck
