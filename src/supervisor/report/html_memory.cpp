// The page of `dpcheck memory`.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"
#include "supervisor/report/memory.h"

namespace dpcheck {
namespace {

constexpr int64_t kPlotWidth = 600;
constexpr int64_t kPlotHeight = 160;

using Points = std::vector<std::pair<int64_t, int64_t>>;

// Points that fall on one column are drawn as their highest.
std::string html_plot(const MemoryProfile& profile, const char* title, const Points& points,
                      const std::string& caption) {
  if (points.size() < 2) return "";
  const int64_t highest = std::ranges::max(points, {}, &Points::value_type::second).second;
  const int64_t top = std::max({highest, std::min(profile.capacity, 2 * highest), int64_t{1}});
  const auto height = [&](int64_t bytes) { return kPlotHeight - bytes * (kPlotHeight - 4) / top; };
  std::map<int64_t, int64_t> columns;
  for (size_t i = 0; i < points.size(); ++i) {
    const int64_t column = points[i].first * kPlotWidth / std::max<int64_t>(points.back().first, 1);
    // A single large batch must stay a spike, so its neighbours keep columns of their own.
    const bool is_sparse = points.size() < kPlotWidth && !columns.empty();
    int64_t& most = columns[is_sparse ? std::max(column, columns.rbegin()->first + 1) : column];
    most = std::max(most, points[i].second);
  }
  std::string outline = fmt::format("0,{}", kPlotHeight);
  for (const auto& [column, bytes] : columns) outline += fmt::format(" {},{}", column, height(bytes));
  const bool shows_capacity = profile.capacity > 0 && profile.capacity <= top;
  return fmt::format(
      R"(<figure class="plot"><h4>{0}</h4><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">)"
      R"(<polygon class="row" points="{3} {1},{2}"/>{4}</svg><figcaption>{5} The highest is {6}.{7}</figcaption></figure>)"
      "\n",
      title, columns.rbegin()->first, kPlotHeight, outline,
      shows_capacity ? fmt::format(R"(<rect class="kept" y="{}" width="100%" height="1.5"/>)", height(profile.capacity))
                     : "",
      markup_text(caption), format_bytes_of(profile, highest),
      shows_capacity ? " The line is the capacity, " + format_bytes(profile.capacity) + "." : "");
}

std::string html_profile(const MemoryProfile& profile) {
  const GpuPeak& fullest = *std::ranges::max_element(profile.devices, {}, &GpuPeak::peak);
  std::string html = "<figure class=\"parts\"><h4>The fullest GPU at its peak</h4>\n";
  for (size_t part = 0; part < MemoryParts::kCount; ++part) {
    if (const int64_t bytes = fullest.parts.bytes.at(part); bytes > 0)
      html += html_bar(name_of(static_cast<MemoryPart>(part)), "plain",
                       static_cast<double>(bytes) / static_cast<double>(fullest.peak), format_bytes_of(profile, bytes));
  }
  html += "</figure>\n";
  if (profile.job) {
    Points step;
    for (const int64_t bytes : profile.job->step_curve) step.emplace_back(std::ssize(step), bytes);
    const Points& epoch = profile.job->epoch_curve;
    html += html_plot(profile, "Over a step", step,
                      fmt::format("Batch {}, allocation by allocation.", profile.worst_batch));
    html += html_plot(profile, "Over the epoch", epoch,
                      fmt::format("Batches 0 to {}. Those that were not run are drawn as the first.",
                                  epoch.empty() ? 0 : epoch.back().first));
  }
  return fmt::format("<section class=\"card\"><h3>{}</h3><div class=\"charts\">\n{}</div></section>\n",
                     markup_text(describe_peak(profile)), html);
}

}  // namespace

std::string format_memory_html(const MemoryResult& result) {
  std::string body;
  for (const ScenarioResult& scenario : result.results.scenarios) {
    for (const Finding& finding : scenario.findings)
      body += "<section class=\"card\">\n" + html_finding(finding, scenario) + "</section>\n";
  }
  for (const MemoryProfile& profile : result.profiles) body += html_profile(profile);
  if (!result.profiles.empty()) body += "<pre class=\"card log\">" + markup_text(format_memory(result)) + "</pre>\n";
  return html_page(result.results, "memory", body);
}

}  // namespace dpcheck
