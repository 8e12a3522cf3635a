// The Adapter over C++ models: built in, from a plugin, or from a test program.
#pragma once

#include "dpcheck/dpcheck.h"
#include "engine/run/adapter.h"

namespace dpcheck {

std::unique_ptr<Adapter> make_cpp_adapter(Scenario scenario);

// Finds the model among the registered ones, after loading the plugin if the source names one.
std::unique_ptr<Adapter> load_cpp_adapter(const Source& source);

// The whole life of a C++ fork server and its workers. `devices` is "virtual" or "real".
[[noreturn]] void serve_cpp(const std::string& devices, const AdapterLoader& load_adapter);

}  // namespace dpcheck
