#include "engine/tensors/packed.h"

#include <ATen/ATen.h>

#include "engine/tensors/tree.h"

namespace dpcheck {

int64_t packed_rows(const Value& packed) { return packed[1].tensor[0].item<int64_t>(); }

std::vector<at::Tensor> unpack_rows(const Value& packed) {
  const at::Tensor sizes = packed[1].tensor.cpu();
  const auto [padded, lengths] = at::_pad_packed_sequence(packed[0].tensor, sizes, true, 0, sizes.size(0));
  std::vector<at::Tensor> rows;
  for (const int64_t place : to_vector(packed[3].has_tensor() ? packed[3].tensor : at::arange(padded.size(0)))) {
    rows.push_back(padded[place].narrow(0, 0, lengths[place].item<int64_t>()));
  }
  return rows;
}

Value pack_rows(const std::vector<at::Tensor>& rows, const Value& like) {
  std::vector<int64_t> lengths;
  lengths.reserve(rows.size());
  for (const at::Tensor& row : rows) lengths.push_back(row.size(0));
  const auto [sorted, order] = at::tensor(lengths).sort(/*stable=*/true, 0, /*descending=*/true);
  const at::Tensor indices = order.to(rows.front().device());
  const auto [data, sizes] =
      at::_pack_padded_sequence(at::pad_sequence(rows, true).index_select(0, indices), sorted, true);
  const bool has_indices = like[2].has_tensor() || !order.equal(at::arange(order.size(0)));
  return with_items(
      like, {data, sizes, has_indices ? Value(indices) : Value(), has_indices ? Value(indices.argsort()) : Value()});
}

}  // namespace dpcheck
