// The Subject over C++ models: built in, from a plugin, or from a test program.
#pragma once

#include "dpcheck/dpcheck.h"
#include "engine/run/subject.h"

namespace dpcheck {

std::unique_ptr<Subject> make_cpp_subject(Scenario scenario);

// Finds the model among the registered ones, after loading the plugin if the source names one.
std::unique_ptr<Subject> load_cpp_subject(const Source& source);

// The whole life of a C++ fork server and its workers. `devices` is "virtual" or "real".
[[noreturn]] void serve_cpp(const std::string& devices, const SubjectLoader& load_subject);

}  // namespace dpcheck
