// The formulas are fitted to what cuDNN 9.19's cudnnGetRNNTempSpaceSizes returns on an H100. What each term holds is
// inferred from its size. Sizes are in elements unless they are named as bytes.
#include "virtual_gpu/stand_ins/cudnn_memory.h"

#include <algorithm>

namespace dpcheck::virtual_gpu {
namespace {

constexpr int64_t scratch_bytes = int64_t{8} << 20;  // for each layer and direction
constexpr int64_t steps_ahead = 256;                 // a one-way layer multiplies this many steps of input at once

enum class Pass : uint8_t { forward, backward };

/// Values for each hidden unit and token.
struct CellTraits {
  int64_t gates;
  int64_t kept;                 ///< by each layer for backward, with its output
  int64_t persistent_gradient;  ///< what the persistent algorithms add in backward
};

CellTraits traits_of(Cell cell) {
  if (cell == Cell::lstm) return {.gates = 4, .kept = 6, .persistent_gradient = 12};
  if (cell == Cell::gru) return {.gates = 3, .kept = 7, .persistent_gradient = 14};
  return {.gates = 1, .kept = 2, .persistent_gradient = 9};
}

int64_t emitted(const RnnSizes& n) { return n.projection > 0 ? n.projection : n.hidden; }

/// Whether PyTorch picks one of the algorithms that keep the weights on the chip, as it does on an A100 or an H100.
bool persistent(const RnnSizes& n, Pass pass) {
  if (n.packed || n.projection > 0 || n.element_bytes == 8 || n.bfloat16) return false;
  const bool plain = n.cell == Cell::plain;
  if (n.hidden <= int64_t{pass == Pass::forward ? 192 : 128} * (plain ? 2 : 1)) return true;
  const bool tiled = n.hidden <= 1024 && n.hidden % 128 == 0 && n.input % 128 == 0 && n.rows % 8 == 0 && n.rows <= 128;
  const bool too_large = plain && n.rows >= 96 && n.hidden >= 896;
  return n.element_bytes == 2 && n.layers == 1 && n.directions == 1 && tiled && n.cell != Cell::gru && !too_large;
}

int64_t weight_elements(const RnnSizes& n) {
  const int64_t inputs = n.input + (n.layers - 1) * n.directions * emitted(n) + n.layers * emitted(n);
  return n.directions * n.hidden * (traits_of(n.cell).gates * inputs + n.layers * n.projection);
}

/// cuDNN packs a padded batch's input and output for itself.
int64_t repacked(const RnnSizes& n) { return n.packed ? 0 : n.tokens * (n.input + n.directions * emitted(n)); }

int64_t forward_elements(const RnnSizes& n, bool on_chip) {
  const int64_t gates = traits_of(n.cell).gates;
  const int64_t sheet = n.tokens * n.hidden;
  const int64_t states = n.layers * n.directions * n.rows * n.hidden * (n.packed ? gates + 1 : 2 * gates + 2);
  int64_t working = 0;
  if (n.directions == 2) {
    working = 2 * sheet * (gates + (n.projection > 0 ? 3 : 2));
  } else {
    const int64_t tokens_ahead = on_chip ? n.tokens : std::min(n.tokens, steps_ahead * n.rows);
    working = gates * n.hidden * tokens_ahead + (n.projection > 0 || (n.dropout && !on_chip) ? sheet : 0);
  }
  return working + (on_chip ? 4 * gates * sheet : 0) + states + repacked(n);
}

int64_t backward_elements(const RnnSizes& n, bool on_chip) {
  // The layers of a one-way stack overlap in time, and need no buffer of gradients between them.
  const int64_t between = n.layers == 1 ? 1 : n.directions == 2 || on_chip ? 2 : 0;
  const int64_t per_token = n.directions * (n.directions * std::max(n.input, n.hidden) + between * n.hidden) +
                            (on_chip ? traits_of(n.cell).persistent_gradient * n.hidden : 0);
  const int64_t states = n.layers * n.directions * n.rows * n.hidden * 6;
  return n.tokens * per_token + states + 2 * repacked(n);
}

/// In training, either pass is given room for the larger of the two.
int64_t workspace_bytes(const RnnSizes& n, Pass pass) {
  const bool on_chip = persistent(n, pass);
  const int64_t working = std::max(forward_elements(n, on_chip), n.training ? backward_elements(n, on_chip) : 0);
  return (working + weight_elements(n)) * n.element_bytes + n.layers * n.directions * scratch_bytes;
}

int64_t reserve_bytes(const RnnSizes& n) {
  const int64_t per_layer = traits_of(n.cell).kept * n.hidden + (n.projection > 0 ? n.hidden + n.projection : 0);
  const int64_t mask_bits = n.dropout ? (n.layers - 1) * n.hidden : 0;
  // The last layer's output is an ordinary tensor.
  return n.tokens * n.directions * ((n.layers * per_layer - n.hidden) * n.element_bytes + mask_bits / 8);
}

}  // namespace

RnnMemory cudnn_rnn_memory(const RnnSizes& sizes) {
  return {.reserve = sizes.training ? reserve_bytes(sizes) : 0,
          .forward_workspace = workspace_bytes(sizes, Pass::forward),
          .backward_workspace = workspace_bytes(sizes, Pass::backward)};
}

}  // namespace dpcheck::virtual_gpu
