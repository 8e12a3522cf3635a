// What the search for another split can find. Each wording stands in the file of its code.
#pragma once

#include "supervisor/input/codes.h"

namespace dpcheck {

// In each text, {0} is the value's name and {1} its axis or guide.
struct SplitWording {
  const Code& code;
  const char* message;
  const char* fix;
  const char* repair;
};

extern const SplitWording kWholeBatchIndex;
extern const SplitWording kOtherSplitAxis;
extern const SplitWording kNotCutByRow;
extern const SplitWording kCutWithoutRows;
extern const SplitWording kPackedArgument;
extern const SplitWording kFlatTable;
extern const SplitWording kRowCountArgument;
extern const SplitWording kOtherGatherAxis;
extern const SplitWording kFlattenedOutput;
extern const SplitWording kUnjoinable;
extern const SplitWording kNarrowShard;
extern const SplitWording kLoneRow;
extern const SplitWording kWholeBatchOnly;

}  // namespace dpcheck
