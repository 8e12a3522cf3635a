// Finds lines and names in the user's code. C++ and Python each have their own way.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "protocol/location.h"

namespace dpcheck {

// Cheap to take, and maybe slow to resolve.
using LazyLocation = std::function<Location()>;

class UserCode {
 public:
  virtual ~UserCode() = default;

  // The innermost place in the user's code on this thread.
  virtual LazyLocation here() = 0;
  // The line of the step that is running, with the name of the model's method that it called.
  virtual Location step_line() = 0;
  // The name of a variable of the user's that holds `tensor`, or nothing.
  virtual std::string variable_name(const at::Tensor& tensor) = 0;
};

}  // namespace dpcheck
