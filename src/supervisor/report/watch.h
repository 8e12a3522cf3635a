#pragma once

#include "supervisor/check/job_watch.h"

namespace dpcheck {

std::string format_watch(const WatchResult& result);
std::string format_watch_json(const WatchResult& result);

// Into their bundles, as text.
void save_findings(const WatchResult& result);

}  // namespace dpcheck
