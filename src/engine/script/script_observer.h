#pragma once

#include "engine/intercept/user_code.h"
#include "engine/parallel/process_group.h"
#include "protocol/observation.h"

namespace dpcheck {

// The script's side of a live run, which notes what only the dispatcher sees.
class ScriptObserver : public UserCode {
 public:
  virtual void before_collective(const CollectiveCall& call, int ranks, bool of_activations) = 0;
  virtual void after_collective(const CollectiveCall& call, bool of_whole_world) = 0;
  // Returns how many more times to draw.
  virtual int drew(std::string_view operation, const at::Tensor& result) = 0;
  virtual void first_use_of_gpu(int index) = 0;
  // One of the script's own that has this rank. Throws if there is none.
  virtual GroupPtr group(int size, int stride) = 0;
  // The run is over. This does not return.
  virtual void stop() = 0;
};

}  // namespace dpcheck
