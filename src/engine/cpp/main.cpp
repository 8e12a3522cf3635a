// dpcheck-worker: the fork server for built-in models and plugins.
#include <iostream>

#include "engine/cpp/cpp_adapter.h"

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw dpcheck::CannotCheck("this program is started by dpcheck");
    dpcheck::serve_cpp(argv[1], dpcheck::load_cpp_adapter);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 3;
  }
}
