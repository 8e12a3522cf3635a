#pragma once

#include "dpcheck/dpcheck.h"
#include "engine/run/adapter.h"

namespace dpcheck {

std::unique_ptr<Model> build_cpp_model(const Scenario& scenario, Session& session, int64_t seed);

}  // namespace dpcheck
