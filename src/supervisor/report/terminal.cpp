#include "supervisor/report/terminal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "os/shell_words.h"
#include "supervisor/judge/wording.h"
#include "supervisor/report/annotations.h"
#include "supervisor/report/diff.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

constexpr const char* kRed = "1;31";
constexpr const char* kGreen = "1;32";
constexpr const char* kYellow = "1;33";
constexpr const char* kBlue = "1;34";
constexpr const char* kBold = "1";
constexpr size_t kMostFiles = 4;

std::string paint(const std::string& text, const char* style, bool colour) {
  return colour ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : text;
}

// Later lines are indented, so that no text of the user's can pass for a line of the report.
std::string indented(const std::string& text, size_t width) {
  std::string shown;
  for (const char letter : printable(text.substr(0, text.find_last_not_of('\n') + 1)))
    shown += letter == '\n' ? "\n" + std::string(width, ' ') : std::string(1, letter);
  return shown;
}

std::string describe_place(const Location& where) { return fmt::format("{}:{}", short_path(where.file), where.line); }

void put(const std::string& text, FILE* stream) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

std::string format_patch(const Patch& patch, bool colour) {
  std::string text = fmt::format("\n{}: {}\n", paint("patch, proved", kGreen, colour), kPatchProof);
  for (const std::string& line : diff_lines(patch)) {
    const bool is_change = line.starts_with('+') || line.starts_with('-');
    text += "   | " + paint(printable(line), line.starts_with('+') ? "32" : "31", colour && is_change) + "\n";
  }
  return text;
}

// One line. A pass rests on the updates, so their scope stays.
std::vector<std::string> summarise_checked(const ScenarioResult& result) {
  std::vector<std::string> held = result.checked();
  if (held.size() < 2) return held;
  const Claim& updates = result.checks[CheckId::updates];
  if (updates.status != Claim::Status::held) return {fmt::format("{} things, which held; -v lists them", held.size())};
  return {fmt::format("{}; and {}, which -v lists", updates.text, counted(std::ssize(held) - 1, "other thing"))};
}

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0';
}

bool is_capable_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  // mpirun gives its ranks a terminal even when its own output goes to a file.
  return isatty(descriptor) != 0 && !is_set("OMPI_COMM_WORLD_SIZE") &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

std::string describe_run(const RunResult& run) {
  if (run.devices == Devices::cpu) return "CPU";
  std::string where = to_string(run.devices);
  if (run.cudnn) where += ", cuDNN";
  if (!run.transport.empty()) where += ", " + run.transport;
  if (!run.strategy) return fmt::format("1 GPU ({})", where);
  return fmt::format("{} on {} ({}{})", strategy_name(run), run.gpus, where,
                     run.shard_rows.empty() ? "" : fmt::format(", rows {}", fmt::join(run.shard_rows, "+")));
}

std::string describe_coverage(const Coverage& covered) {
  std::vector<std::string> kinds;
  for (const auto& [count, kind] :
       {std::pair(covered.outputs, "output"), {covered.gradients, "gradient"}, {covered.buffers, "buffer"}}) {
    if (count > 0) kinds.push_back(counted(count, kind));
  }
  std::string text = fmt::format("{} over {}", kinds.empty() ? "nothing" : fmt::format("{}", fmt::join(kinds, ", ")),
                                 counted(covered.batches, "batch"));
  if (covered.hard_splits > 0) text += " and " + counted(covered.hard_splits, "hard split");
  if (covered.has_padding)
    text += covered.widths_differed ? "; padded widths differed" : "; padded widths never differed";
  if (covered.smallest_error > 0) text += fmt::format("; an error of {:.0e} would have shown", covered.smallest_error);
  if (!covered.zero_gradients.empty())
    text += "; the gradient was always zero for " + quoted_list(covered.zero_gradients);
  return text;
}

std::string describe_verdict(const ScenarioResult& result) {
  if (result.unreadable) return "cannot be read";
  const bool as_expected = !result.expect.empty() && result.status() == 0;
  return to_string(result.verdict()) + (as_expected ? ", as expected" : "");
}

std::string describe_remainder(const ScenarioResult& result) {
  return result.blocked.empty() ? "with these repairs in memory, nothing else was found" : result.blocked;
}

std::string describe_acceptance(const Finding& finding) {
  return finding.of_script ? "--accept " + shell_quoted(finding.accept_line)
                           : fmt::format("accept = [\"{}\"]", finding.accept_line);
}

std::vector<std::string> describe_not_reached(const ScenarioResult& result) {
  constexpr size_t kMostRanges = 8;
  std::map<std::string, std::vector<std::pair<int, int>>> files;
  for (const Location& where : result.not_reached) {
    auto& ranges = files[where.file];
    if (ranges.empty() || ranges.back().second + 1 < where.line) ranges.emplace_back(where.line, where.line);
    ranges.back().second = where.line;
  }
  std::vector<std::string> lines;
  for (const auto& [file, ranges] : files | std::views::take(kMostFiles)) {
    std::vector<std::string> shown;
    for (const auto& [first, last] : ranges | std::views::take(kMostRanges))
      shown.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
    lines.push_back(fmt::format("{}:{}{}", short_path(file), fmt::join(shown, ", "),
                                ranges.size() > kMostRanges ? " and more" : ""));
  }
  if (files.size() > kMostFiles)
    lines.push_back(
        fmt::format("lines of {}", counted(std::ssize(files) - static_cast<int64_t>(kMostFiles), "more file")));
  return lines;
}

std::string format_finding(const Finding& finding, bool colour) {
  const std::string number = std::to_string(finding.where.line);
  const std::string margin(std::max<size_t>(number.size(), 2), ' ');
  std::string text = paint(fmt::format("{}[{}]", finding.accepted ? "accepted" : severity_of(finding), finding.code),
                           finding.accepted || finding.warning ? kYellow : kRed, colour) +
                     paint(": " + indented(finding.message, 4), kBold, colour) + "\n";
  if (finding.where.known()) {
    const std::string function = finding.where.function.empty() ? "" : " in " + finding.where.function;
    text += fmt::format("{}{} {}\n", margin, paint("-->", kBlue, colour),
                        indented(describe_place(finding.where) + function, 4));
    const std::string bar = paint(margin + " |", kBlue, colour) + "\n";
    for (const std::string& line : source_lines(finding.where.file, finding.where.line, finding.where.line))
      text +=
          fmt::format("{}{} {}\n{}", bar, paint(fmt::format("{:>2} |", number), kBlue, colour), printable(line), bar);
  }
  const auto add = [&](const std::string& line) {
    text += fmt::format("{} {} {}\n", margin, paint("=", kBlue, colour), indented(line, margin.size() + 3));
  };
  if (finding.accepted) {
    if (!finding.of_script) add("everything else was checked against the shards in series");
    return text;
  }
  if (!finding.derived.empty()) add("your batches pass, but not one made from their rows: " + finding.derived);
  for (const std::string& line : finding.evidence) add(line);
  for (const Related& related : finding.related) add(describe_place(related.where) + ": " + related.note);
  if (!finding.traceback.empty()) add(finding.traceback);
  add("fix: " + finding.fix);
  if (finding.has_proposal)
    add("patch: dpcheck has an edit for this; --patch FILE tries it, and writes it if it works");
  if (!finding.accept_line.empty()) add("if this is intended: " + describe_acceptance(finding));
  if (!finding.bundle.empty() && finding.shrunk_to.empty()) add("the last batches are saved in " + finding.bundle);
  if (!finding.bundle.empty() && !finding.shrunk_to.empty())
    add(fmt::format("replay: dpcheck replay {}      (shrunk to {})", shell_quoted(finding.bundle), finding.shrunk_to));
  return text;
}

std::string format_scenario(const ScenarioResult& result, bool colour, bool verbose) {
  const int status = result.status();
  const std::string word = status == 0   ? paint("pass", kGreen, colour)
                           : status == 3 ? paint("????", kYellow, colour)
                                         : paint("FAIL", kRed, colour);
  std::string text = fmt::format("{} {}: {} ({:.1f} s)\n", word, paint(indented(result.file.name, 5), kBold, colour),
                                 describe_verdict(result), result.seconds);
  const auto add = [&](const std::string& label, const std::string& line) {
    text += fmt::format("     {}: {}\n", label, indented(line, 7));
  };
  for (const auto wanted : {RunResult::Status::ok, RunResult::Status::failed}) {
    std::vector<std::string> runs;
    for (const RunResult& run : result.runs) {
      if (run.status == wanted) runs.push_back(describe_run(run));
    }
    if (!runs.empty())
      add(wanted == RunResult::Status::ok ? "agree" : "fail", fmt::format("{}", fmt::join(runs, ", ")));
  }
  for (const RunResult& run : result.runs) {
    if (run.status == RunResult::Status::skipped) add("skipped " + describe_run(run), run.reason);
  }
  for (const std::string& line : result.warnings) add(paint("warning", kYellow, colour), line);
  for (const std::string& line : result.doubts)
    add(result.unreadable ? paint("error", kRed, colour) : paint("could not check", kYellow, colour), line);
  for (const std::string& code : result.missing_expected())
    add(paint("missing", kRed, colour), fmt::format("`{}` was expected, and not found", code));
  bool has_patch = false;
  for (const Finding& finding : result.findings) {
    text += "\n" + format_finding(finding, colour);
    if (shows_patch(finding, result)) text += format_patch(finding.patch, colour);
    has_patch = has_patch || shows_patch(finding, result);
  }
  if (!result.findings.empty()) text += '\n';
  if (result.verdict() == Verdict::inconsistent && result.doubts.empty() && !has_patch)
    text += fmt::format("     {}\n", indented(describe_remainder(result), 5));
  if (result.verdict() == Verdict::consistent) add("covered", describe_coverage(result.coverage));
  for (const std::string& line : verbose ? result.checked() : summarise_checked(result)) add("checked", line);
  for (const std::string& line : result.notes) add("note", line);
  for (const std::string& line : result.left_unchecked()) add("not checked", line);
  for (const std::string& line : describe_not_reached(result)) add("not reached", line);
  return result.findings.empty() ? text : text + "\n";
}

std::vector<std::string> describe_files(const FileChanges& files) {
  const auto some_of = [](const std::vector<std::string>& paths) {
    std::vector<std::string> shown;
    for (const std::string& path : paths | std::views::take(kMostFiles)) shown.push_back(short_path(path));
    return fmt::format("{}{}", fmt::join(shown, ", "),
                       paths.size() > kMostFiles ? fmt::format(" and {} more", paths.size() - kMostFiles) : "");
  };
  std::vector<std::string> diverted;
  std::vector<std::string> cached;
  for (const auto& [path, kept_at] : files.written) (kept_at.empty() ? cached : diverted).push_back(path);
  std::vector<std::string> lines;
  if (!diverted.empty())
    lines.push_back(fmt::format("the script's writes went to {}/ ({}{}): {}", short_path(files.folder),
                                format_bytes(files.bytes),
                                files.folders_replaced > 0 ? ", in place of the last check's" : "", some_of(diverted)));
  if (!files.removed.empty()) lines.push_back("what it removed is still there: " + some_of(files.removed));
  if (!cached.empty()) lines.push_back("caches gained " + counted(std::ssize(cached), "file"));
  return lines;
}

std::vector<std::string> describe_refusals(const Results& results) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> lines;
  for (const RefusedSend& refused : results.refused | std::views::take(kMostShown) | std::views::reverse) {
    if (!results.error.starts_with(to_string(refused))) lines.push_back(to_string(refused));
  }
  if (results.refused.size() > kMostShown)
    lines.push_back(fmt::format("and {} more, which --json lists", results.refused.size() - kMostShown));
  return lines;
}

std::string format_summary(const Results& results) {
  const auto passed = std::ranges::count(results.scenarios, 0, &ScenarioResult::status);
  const auto unchecked = std::ranges::count(results.scenarios, 3, &ScenarioResult::status);
  const auto skipped = unchecked + results.not_run;
  return fmt::format("{} passed, {} failed{}\n", passed, std::ssize(results.scenarios) - passed - unchecked,
                     skipped > 0 ? fmt::format(", {} skipped", skipped) : "");
}

Terminal::Terminal(std::function<int()> count_runs)
    : progress(is_capable_terminal(STDERR_FILENO), std::move(count_runs)),
      colour_(!is_set("NO_COLOR") && (is_set("FORCE_COLOR") || is_capable_terminal(STDOUT_FILENO))) {}

void Terminal::follow_script() {
  put("\n", stdout);
  if (isatty(STDOUT_FILENO) == 0 && isatty(STDERR_FILENO) != 0) put("\n", stderr);
}

void Terminal::announce(const Finding& finding) {
  progress.clear();
  const std::string file = std::filesystem::path(finding.where.file).filename();
  const std::string place = finding.where.known() ? fmt::format(" at {}:{}", file, finding.where.line) : "";
  put(printable(fmt::format("dpcheck: found `{}`{}, and goes on", finding.code, place)) + "\n", stderr);
}

void Terminal::print(const ScenarioResult& result) {
  progress.clear();
  put(format_scenario(result, colour_, verbose), stdout);
}

void Terminal::finish(const Results& results) {
  progress.clear();
  if (results.interrupted) put("dpcheck: interrupted\n", stderr);
  if (!results.error.empty()) put(fmt::format("dpcheck: {}\n", indented(results.error, 2)), stderr);
  for (const std::string& line : describe_files(results.files))
    put(fmt::format("files: {}\n", indented(line, 7)), stdout);
  for (const std::string& line : describe_refusals(results))
    put(fmt::format("network: {}\n", indented(line, 9)), stdout);
  const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - began_;
  if (results.scenarios.size() > 1) put(fmt::format("time: {:.1f} s in all\n", waited.count()), stdout);
  put(format_annotations(results) + format_summary(results), stdout);
}

}  // namespace dpcheck
