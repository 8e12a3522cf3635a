// Every trial builds its model anew, and drawing the weights of a large one takes longer than a step on a few rows.
#pragma once

#include <map>

#include "engine/intercept/interceptor.h"

namespace dpcheck {

// The same fill from the same state of the CPU's generator is copied from the first time. The generator ends up in the
// same state too, so nothing that follows can tell.
class RememberedDraws {
 public:
  void around(OpCall& call);

 private:
  struct Draw {
    at::Tensor values;
    at::Tensor state_after;
  };

  std::map<std::string, Draw> draws_;
  size_t bytes_ = 0;
};

}  // namespace dpcheck
