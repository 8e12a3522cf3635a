// libFuzzer's entry points, for the reader that DPCHECK_READER names. tests/fuzz/run builds and starts it.
#include <cstdlib>

#include "fuzz/readers.h"
#include "supervisor/input/codes.h"
#include "supervisor/report/terminal.h"

namespace {

dpcheck::fuzz::Reader chosen;

// The samples name these, and their diagnoses are not linked.
const dpcheck::Code kHang({.name = "hang"});
const dpcheck::Code kRowsInteract({.name = "rows-interact"});

}  // namespace

// Only the writing of a bundle calls this, and the real one would bring in the whole supervisor.
std::string dpcheck::format_finding(const Finding& /*finding*/, bool /*colour*/) { std::abort(); }

// Puts the reader's samples into the corpus, which is the last argument.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const char* name = std::getenv("DPCHECK_READER");
  for (const dpcheck::fuzz::Reader& reader : dpcheck::fuzz::readers()) {
    if (name != nullptr && reader.name == name) chosen = reader;
  }
  if (!chosen.read) throw std::invalid_argument("DPCHECK_READER must name a reader of tests/fuzz/readers.h");
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  for (size_t i = 0; i < chosen.samples.size(); ++i)
    std::ofstream(corpus / ("sample-" + std::to_string(i)), std::ios::binary) << chosen.samples[i];
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  dpcheck::fuzz::accepts(chosen, {bytes, size});
  return 0;
}
