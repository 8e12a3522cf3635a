// What each rank of a script did: its last collectives, and its rows.
#include <fmt/format.h>

#include "supervisor/judge/wording.h"
#include "supervisor/report/html_parts.h"
#include "supervisor/report/markup.h"

namespace dpcheck {

std::string html_collectives(const Finding& finding) {
  std::string ranks;
  for (size_t rank = 0; rank < finding.collectives.size(); ++rank) {
    std::string items;
    for (const std::string& call : finding.collectives[rank]) items += fmt::format("<li>{}</li>", markup_text(call));
    ranks += fmt::format("<div class=\"shard\"><b>rank {}</b><ol class=\"calls\">{}</ol></div>\n", rank, items);
  }
  return ranks.empty()
             ? ""
             : fmt::format(
                   "<figure class=\"cut\"><h4>The ranks' last collectives</h4><div class=\"shards\">\n{}</div>"
                   "<figcaption>They part at the last one.</figcaption></figure>\n",
                   ranks);
}

// A cell stands for one row, or for a run of rows in a large dataset, and is as dark as the share that the rank gets.
std::string html_rows_seen(const RowsSeen& rows) {
  constexpr int64_t kMostCells = 200;
  if (rows.size == 0) return "";
  const int64_t each = (rows.size + kMostCells - 1) / kMostCells;
  const int64_t cells = (rows.size + each - 1) / each;
  std::string ranks;
  for (size_t rank = 0; rank < rows.by_rank.size(); ++rank) {
    std::map<int64_t, double> shares;
    for (const int64_t row : rows.by_rank[rank]) shares[row / each] += 1 / static_cast<double>(each);
    std::string marks;
    for (const auto& [cell, share] : shares)
      marks += fmt::format(R"(<rect class="row" x="{}" width="1" height="1" opacity="{:.2f}"/>)", cell,
                           std::min(share, 1.0));
    ranks += fmt::format(
        R"(<div class="shard"><b>rank {0}</b> <small>{1}</small><svg role="img" aria-label="{1}" viewBox="0 0 {2} 1" )"
        R"(height="14" preserveAspectRatio="none"><rect class="padding" width="{2}" height="1"/>{3}</svg></div>)",
        rank, counted(std::ssize(rows.by_rank[rank]), "row"), cells, marks);
  }
  return fmt::format("<figure class=\"cut\"><h4>Which of the {} each rank gets in the first epoch</h4>{}</figure>\n",
                     counted(rows.size, "row"), ranks);
}

}  // namespace dpcheck
