#include "engine/tensors/record.h"

#include <ATen/ATen.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/tensors/pieces.h"

namespace dpcheck {
namespace {

const std::vector<std::pair<at::ScalarType, std::string>> kDtypes{
    {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"}, {at::kBFloat16, "BF16"}, {at::kLong, "I64"},
    {at::kInt, "I32"},    {at::kShort, "I16"}, {at::kChar, "I8"},  {at::kByte, "U8"},       {at::kBool, "BOOL"}};

auto find_dtype(at::ScalarType dtype) {
  return std::ranges::find(kDtypes, dtype, [](const auto& d) { return d.first; });
}

// Returns where the block ends.
char* read_block(char* start, const std::shared_ptr<char>& mapping, NamedTensors& tensors) {
  uint64_t header_size = 0;
  std::memcpy(&header_size, start, sizeof header_size);
  char* const text = start + sizeof header_size;
  const auto header = nlohmann::json::parse(text, text + header_size);
  char* end = text + header_size;
  if (header.empty()) return end;

  const nlohmann::json& order = header.at("__metadata__");
  const size_t first = tensors.size();
  tensors.resize(first + order.size());
  for (const auto& [name, place] : order.items()) {
    const nlohmann::json& entry = header.at(name);
    const auto dtype =
        std::ranges::find(kDtypes, entry.at("dtype").get<std::string>(), [](const auto& d) { return d.second; });
    char* const data = text + header_size + entry.at("data_offsets").at(0).get<size_t>();
    const auto shape = entry.at("shape").get<std::vector<int64_t>>();
    at::Tensor tensor = at::from_blob(data, shape, [mapping](void*) {}, dtype->first);
    if (reinterpret_cast<uintptr_t>(data) % tensor.element_size() != 0) {
      tensor = at::empty(shape, dtype->first);
      std::memcpy(tensor.data_ptr(), data, tensor.nbytes());
    }
    end = std::max(end, data + tensor.nbytes());
    tensors.at(first + std::stoul(place.get<std::string>())) = {name, tensor};
  }
  return end;
}

}  // namespace

std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

at::Tensor storable(const at::Tensor& tensor) {
  at::Tensor plain = tensor.detach();
  if (plain.is_nested()) plain = plain.to_padded_tensor(0);
  plain = plain.cpu().to_dense().resolve_conj().resolve_neg();
  if (plain.is_complex()) plain = at::view_as_real(plain);
  if (find_dtype(plain.scalar_type()) == kDtypes.end()) plain = plain.to(at::kFloat);
  return plain.contiguous();
}

at::Tensor snapshot(const at::Tensor& tensor) {
  const at::Tensor plain = storable(tensor);
  return tensor.has_storage() && plain.is_alias_of(tensor) ? plain.clone() : plain;
}

void append_to_record(const Descriptor& file, const NamedTensors& tensors) {
  nlohmann::json header = nlohmann::json::object();
  size_t offset = 0;
  int order = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", find_dtype(tensor.scalar_type())->second},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    header["__metadata__"][name] = std::to_string(order++);
    offset += tensor.nbytes();
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  // The header is padded so that the data is aligned.
  const auto start = static_cast<size_t>(lseek(file.get(), 0, SEEK_END));
  text.resize((start + text.size() + 7) / 8 * 8 - start, ' ');
  const uint64_t size = text.size();
  write_all(file, {reinterpret_cast<const char*>(&size), sizeof size});
  write_all(file, text);
  for (const auto& [name, tensor] : tensors) {
    for (const at::Tensor& piece : tensor.is_cpu() ? std::vector{tensor} : pieces_of(tensor))
      write_all(file, bytes_of(piece_to_host(piece)));
  }
}

Descriptor write_record(const NamedTensors& tensors) {
  Descriptor file = memory_file();
  append_to_record(file, tensors);
  return file;
}

NamedTensors read_record(const Descriptor& file) {
  const auto size = static_cast<size_t>(lseek(file.get(), 0, SEEK_END));
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) throw_system_error("mapping a record");
  const std::shared_ptr<char> mapping(static_cast<char*>(start), [size](char* data) { munmap(data, size); });
  NamedTensors tensors;
  for (char* block = mapping.get(); block < mapping.get() + size;) block = read_block(block, mapping, tensors);
  return tensors;
}

}  // namespace dpcheck
