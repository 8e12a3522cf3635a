#include "protocol/wire.h"

#include <set>

#include "protocol/wire_types.h"

namespace dpcheck {
namespace {

using Json = nlohmann::json;

[[noreturn]] void refuse_message(const std::string& why) { throw CannotCheck("a damaged message: " + why); }

// The library's reader recurses without a limit, so a message may hold only what `encode` makes, and not too deep.
void require_plain_cbor(const std::string& bytes) {
  constexpr size_t kDeepest = 32;
  enum Major : unsigned { kBytes = 2, kText, kArray, kMap, kTag, kSimple };
  constexpr unsigned kNull = 22;
  std::vector<uint64_t> awaited{1};  // the items that each open array or map still lacks
  for (size_t next = 0; next < bytes.size() && !awaited.empty();) {
    const unsigned kind = static_cast<unsigned char>(bytes[next]) >> 5U;
    const unsigned low = static_cast<unsigned char>(bytes[next++]) & 31U;
    if (low > 27 || kind == kBytes || kind == kTag) refuse_message("a foreign item");
    if (kind == kSimple && low == kNull) refuse_message("a choice that does not exist");
    uint64_t count = low < 24 ? low : 0;
    for (unsigned left = low < 24 ? 0 : 1U << (low - 24); left > 0 && next < bytes.size(); --left)
      count = count << 8U | static_cast<unsigned char>(bytes[next++]);
    if (kind >= kText && kind <= kMap && count > bytes.size() - next) refuse_message("it is cut short");
    --awaited.back();
    if (kind == kText) next += count;
    if (kind == kArray || kind == kMap) awaited.push_back(kind == kMap ? 2 * count : count);
    if (awaited.size() > kDeepest) refuse_message("it is nested too deeply");
    while (!awaited.empty() && awaited.back() == 0) awaited.pop_back();
  }
}

// The library would cast a fraction to a whole number, which is undefined where it does not fit.
void require_whole_numbers(const Json& json, const std::string& field) {
  static const std::set<std::string> fractions{
      "seconds",      "norm_l2", "norm_max",           "error_l2",           "error_max",
      "wanted",       "got",     "reference_residual", "candidate_residual", "squares",
      "weighted_sum", "numbers"};
  if (json.is_number_float() && !fractions.contains(field)) refuse_message("a fraction in place of a whole number");
  if (!json.is_structured()) return;
  for (auto item = json.begin(); item != json.end(); ++item)
    require_whole_numbers(*item, json.is_object() ? item.key() : field);
}

template <class Variant>
std::string to_bytes(const Variant& message) {
  std::string bytes;
  std::visit([&](const auto& held) { Json::to_cbor(Json::array({message.index(), held}), bytes); }, message);
  return bytes;
}

template <class Variant, size_t index = 0>
Variant read_alternative(const Json& json) {
  if constexpr (index == std::variant_size_v<Variant>) {
    throw CannotCheck("a message of an unknown kind");
  } else {
    if (json.at(0) != index) return read_alternative<Variant, index + 1>(json);
    return Variant(std::in_place_index<index>, json.at(1).get<std::variant_alternative_t<index, Variant>>());
  }
}

template <class Variant>
Variant from_bytes(const std::string& bytes) {
  require_plain_cbor(bytes);
  try {
    const Json json = Json::from_cbor(bytes);
    require_whole_numbers(json, "");
    auto message = read_alternative<Variant>(json);
    // Both ends are the same build, so this refuses whatever the library has let pass, such as an unknown choice.
    if (to_bytes(message) != bytes) refuse_message("a value that does not fit its field");
    return message;
  } catch (const Json::exception& error) {
    refuse_message(error.what());
  }
}

}  // namespace

std::string encode(const Request& request) { return to_bytes(request); }
std::string encode(const Reply& reply) { return to_bytes(reply); }
Request decode_request(const std::string& bytes) { return from_bytes<Request>(bytes); }
Reply decode_reply(const std::string& bytes) { return from_bytes<Reply>(bytes); }

}  // namespace dpcheck
