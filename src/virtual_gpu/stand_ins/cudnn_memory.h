// How much memory cuDNN asks for to run recurrent layers. docs/virtual-gpus.md has the method and the errors.
#pragma once

#include <cstdint>

namespace dpcheck::virtual_gpu {

enum class Cell : uint8_t { plain, gru, lstm };

struct RnnSizes {
  Cell cell;
  int64_t input;
  int64_t hidden;
  int64_t projection;  ///< 0 for none
  int64_t layers;
  int64_t directions;
  int64_t rows;
  int64_t steps;
  int64_t tokens;  ///< rows * steps, unless packed
  bool packed;
  int64_t element_bytes;
  bool bfloat16;
  bool training;
  bool dropout;  ///< between the layers
};

/// In bytes.
struct RnnMemory {
  int64_t reserve;  ///< from the forward pass to the end of the backward pass
  int64_t forward_workspace;
  int64_t backward_workspace;
};

RnnMemory cudnn_rnn_memory(const RnnSizes& sizes);

}  // namespace dpcheck::virtual_gpu
