#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"

namespace dpcheck {
namespace {

constexpr int64_t kMostRowsDrawn = 128;  // of each shard
constexpr int64_t kShardPixels = 150;

// With `collate`, only the examples can be measured, and the batch's summary has this one key.
bool measures_examples(const BatchCut& cut) { return cut.measure == "size"; }

// Draws each row as a bar, 1 unit high. The batch's longest row is 100 units wide.
std::string shard_picture(const BatchCut& cut, int64_t first, int64_t rows, int64_t pixels_per_row) {
  const int64_t longest = cut.lengths.empty() ? 1 : std::max<int64_t>(1, std::ranges::max(cut.lengths));
  const int64_t drawn = std::min(rows, kMostRowsDrawn);
  std::string bars;
  for (int64_t row = 0; row < drawn; ++row) {
    const int64_t place = first + row;
    const bool measured = place < std::ssize(cut.lengths);
    const int64_t length = measured ? cut.lengths[place] : longest;
    bars += fmt::format(R"(<rect class="padding" y="{0}.1" width="100" height=".8"/>)"
                        R"(<rect class="{1}" y="{0}.1" width="{2:.1f}" height=".8">{3}</rect>)",
                        row, std::ranges::binary_search(cut.kept, place) ? "row kept" : "row",
                        100.0 * static_cast<double>(length) / static_cast<double>(longest),
                        measured ? fmt::format("<title>row {}: {}</title>", place, length) : "");
  }
  return fmt::format(
      R"(<svg role="img" aria-label="{}" viewBox="0 0 100 {}" height="{}" preserveAspectRatio="none">{}</svg>)",
      counted(rows, "row"), drawn, drawn * pixels_per_row, bars);
}

std::string shard_caption(const BatchCut& cut, int64_t first, int64_t rows) {
  std::string caption = counted(rows, "row");
  if (rows > 0 && first + rows <= std::ssize(cut.lengths)) {
    const int64_t most = *std::max_element(cut.lengths.begin() + first, cut.lengths.begin() + first + rows);
    caption += measures_examples(cut) ? fmt::format(", size ≤ {}", most) : fmt::format(", longest {}", most);
  }
  return rows > kMostRowsDrawn ? fmt::format("{}; {} are drawn", caption, kMostRowsDrawn) : caption;
}

std::string shard_legend(const Finding& finding) {
  const BatchCut& cut = finding.cut;
  std::string legend = "Each bar is a row";
  if (measures_examples(cut)) {
    legend += ", as long as its example has elements";
    if (!finding.trial.has_ranks()) legend += ", placed as if <code>collate</code> keeps their order";
  } else if (!cut.lengths.empty()) {
    legend += fmt::format(", drawn by <code>{}</code>", markup_text(cut.measure));
  }
  legend += '.';
  if (!cut.kept.empty()) legend += "<br><span class=\"swatch\"></span> The rows that shrinking kept.";
  if (finding.replica >= 0 && finding.replica < std::ssize(cut.shard_rows)) legend += "<br>✗ Where the fault showed.";
  return legend;
}

}  // namespace

std::string html_shards(const Finding& finding) {
  const BatchCut& cut = finding.cut;
  if (cut.shard_rows.empty()) return "";
  const int64_t pixels_per_row =
      std::clamp<int64_t>(kShardPixels / std::max<int64_t>(1, std::ranges::max(cut.shard_rows)), 2, 16);
  std::string shards;
  int64_t first = 0;
  for (int shard = 0; shard < std::ssize(cut.shard_rows); ++shard) {
    const int64_t rows = cut.shard_rows[shard];
    const bool offends = shard == finding.replica;
    shards += fmt::format("<div class=\"shard{}\"><b>{} {}{}</b>{}<small>{}</small></div>\n", offends ? " offends" : "",
                          finding.trial.has_ranks() ? "rank" : "replica", shard, offends ? " ✗" : "",
                          shard_picture(cut, first, rows, pixels_per_row), shard_caption(cut, first, rows));
    first += rows;
  }
  return fmt::format(
      "<figure class=\"cut\"><h4>How {}batch {} was cut</h4><div class=\"shards\">\n{}</div>"
      "<figcaption>{}</figcaption></figure>\n",
      finding.derived.empty() ? "" : "a hard split of ", finding.batch, shards, shard_legend(finding));
}

}  // namespace dpcheck
