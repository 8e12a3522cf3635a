#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "supervisor/judge/wording.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"
#include "supervisor/report/terminal.h"

namespace dpcheck {
namespace {

constexpr double kDecadesEachWay = 6;  // powers of ten on each side of the bound, which is drawn in the middle

std::string margin_row(const TensorMargin& tensor) {
  const double share = tensor.excess > 0 ? 0.5 + std::log10(tensor.excess) / (2 * kDecadesEachWay) : 0;
  const std::string value = !tensor.mismatch.empty() ? tensor.mismatch
                            : tensor.excess == 0     ? "exact"
                                                     : fmt::format("{:.2g} ×", tensor.excess);
  return html_bar(tensor.name, tensor.excess > 1 ? "bad" : "good", share, value);
}

}  // namespace

std::string html_bar(const std::string& label, const char* tone, double share, const std::string& value) {
  return fmt::format(
      R"(<div class="bar"><span>{}</span><span class="track"><i class="{}" style="width:{:.1f}%"></i></span>)"
      "<span>{}</span></div>\n",
      markup_prose(label), tone, 100 * std::clamp(share, 0.0, 1.0), markup_text(value));
}

std::string html_margins(const std::vector<RunResult>& runs) {
  const auto worst = std::ranges::max_element(
      runs, {}, [](const RunResult& run) { return run.tensors.empty() ? -1 : run.tensors.front().excess; });
  std::string html;
  for (const RunResult& run : runs) {
    if (run.tensors.empty()) continue;
    html += fmt::format(
        "<details{}><summary>{}{}</summary>\n", &run == &*worst ? " open" : "", markup_text(describe_run(run)),
        run.status == RunResult::Status::failed ? " <small>failed; includes reruns with repairs</small>" : "");
    for (const TensorMargin& tensor : run.tensors) html += margin_row(tensor);
    html += "</details>\n";
  }
  if (html.empty()) return "";
  return fmt::format(
      "<figure class=\"margins\"><h4>Error against its bound</h4>\n{}<figcaption>Each rung's worst tensors, {} at "
      "most. The line is the bound, and the scale is logarithmic.</figcaption></figure>\n",
      html, kMostMargins);
}

std::string html_memory(const std::vector<RunResult>& runs) {
  int64_t most = 1;
  for (const RunResult& run : runs) {
    for (const int64_t bytes : run.peak_bytes) most = std::max(most, bytes);
  }
  std::string html;
  for (const RunResult& run : runs) {
    if (!run.peak_bytes.empty()) html += fmt::format("<p>{}</p>\n", markup_text(describe_run(run)));
    for (size_t gpu = 0; gpu < run.peak_bytes.size(); ++gpu)
      html += html_bar(fmt::format("GPU {}", gpu), "plain",
                       static_cast<double>(run.peak_bytes[gpu]) / static_cast<double>(most),
                       format_bytes(run.peak_bytes[gpu]));
  }
  return html.empty() ? "" : "<figure class=\"memory\"><h4>Peak memory</h4>\n" + html + "</figure>\n";
}

}  // namespace dpcheck
