#include "protocol/wire.h"

#include <nlohmann/json.hpp>

// Both ends are the same build, so a struct travels as the array of its fields.
namespace dpcheck {
namespace {

using Json = nlohmann::json;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DPCHECK_FIELDS(Type, ...)             \
  [[maybe_unused]] auto fields(Type& value) { \
    auto& [__VA_ARGS__] = value;              \
    return std::tie(__VA_ARGS__);             \
  }
// NOLINTEND(bugprone-macro-parentheses)

// A structured binding refuses to compile when a field is added, so none can be left behind.
DPCHECK_FIELDS(Location, a, b, c, d)
DPCHECK_FIELDS(Numbering, a, b, c)
DPCHECK_FIELDS(Cut, a, b, c, d, e, f)
DPCHECK_FIELDS(Join, a, b, c, d, e)
DPCHECK_FIELDS(SplitPlan, a, b, c, d, e, f)
DPCHECK_FIELDS(BatchRecipe, a, b, c, d)
DPCHECK_FIELDS(ModelRepairs, a, b, c, d, e, f, g, h, i, j)
DPCHECK_FIELDS(SpreadRepairs, a, b, c, d, e, f, g, h, i, j)
DPCHECK_FIELDS(Instruments, a, b, c, d, e)
DPCHECK_FIELDS(Trial, a, b, c, d, e, f, g, h, i, j, k, l, m)
DPCHECK_FIELDS(RankPlacement, a, b, c, d, e, f, g, h, i)
DPCHECK_FIELDS(Failure, a, b, c, d, e, f)
DPCHECK_FIELDS(Event, a, b, c, d, e, f, g)
DPCHECK_FIELDS(CallSummary, a, b)
DPCHECK_FIELDS(DeviceMemory, a, b, c, d, e, f)
DPCHECK_FIELDS(CardMemory, a, b)
DPCHECK_FIELDS(Holder, a, b, c, d)
DPCHECK_FIELDS(StepSummary, a, b, c, d, e, f, g, h, i, j, k)
DPCHECK_FIELDS(CollectiveCall, a, b, c, d)
DPCHECK_FIELDS(Observation, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
DPCHECK_FIELDS(TensorError, a, b, c, d, e, f, g, h, i, j, k)
DPCHECK_FIELDS(PlanSearch, a, b, c, d, e, f, g, h)
DPCHECK_FIELDS(TermFit::Term, a, b, c, d, e)
DPCHECK_FIELDS(TermFit, a, b, c)
DPCHECK_FIELDS(Setting, a, b)
DPCHECK_FIELDS(Source, a, b, c, d, e)
DPCHECK_FIELDS(RowKey, a, b)
DPCHECK_FIELDS(BatchSummary, a, b, c, d, e)
DPCHECK_FIELDS(Declarations, a, b, c, d, e)
DPCHECK_FIELDS(Description, a, b, c, d, e, f, g, h, i, j, k, l, m)
DPCHECK_FIELDS(Gpu, a, b)
DPCHECK_FIELDS(Load, a, b, c, d, e, f)
DPCHECK_FIELDS(OpenStore, a)
DPCHECK_FIELDS(Run, a, b, c)
DPCHECK_FIELDS(Compare, a, b, c)
DPCHECK_FIELDS(SearchPlan, a, b, c)
DPCHECK_FIELDS(ValidateBatches, a, b, c)
DPCHECK_FIELDS(FindDivergence, a, b, c)
DPCHECK_FIELDS(Divergence, a, b, c, d, e)
DPCHECK_FIELDS(FitTerms, a)
DPCHECK_FIELDS(ExportBatches, a)
DPCHECK_FIELDS(HardwareTest, a, b, c, d, e, f, g, h)
DPCHECK_FIELDS(Examine, a, b, c, d, e, f, g)
DPCHECK_FIELDS(Refusal, a, b)
auto fields(ListGpus& /*unused*/) { return std::tie(); }

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, std::string>;
template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept Variant = requires(T value) { value.valueless_by_exception(); };
template <class T>
concept Map = requires { typename T::mapped_type; };
template <class T>
concept Sequence = requires(T value) { value.begin(); };

template <class T>
Json write(const T& value) {
  Json json = Json::array();
  if constexpr (Plain<T>) {
    json = value;
  } else if constexpr (Optional<T>) {
    if (value) json.push_back(write(*value));
  } else if constexpr (Variant<T>) {
    json.push_back(value.index());
    std::visit([&](const auto& held) { json.push_back(write(held)); }, value);
  } else if constexpr (Map<T>) {
    for (const auto& [key, item] : value) json.push_back(Json::array({write(key), write(item)}));
  } else if constexpr (Sequence<T>) {
    for (const typename T::value_type& item : value) json.push_back(write(item));
  } else {
    std::apply([&](const auto&... field) { (json.push_back(write(field)), ...); }, fields(const_cast<T&>(value)));
  }
  return json;
}

// The compiler spells a value that has no name as a cast. So no list of enumerators has to be kept here.
template <auto value>
constexpr bool has_name() {
  return std::string_view(__PRETTY_FUNCTION__).find("= (") == std::string_view::npos;
}

template <class Enum, int next = 0>
constexpr int count_enumerators() {
  if constexpr (has_name<static_cast<Enum>(next)>()) return count_enumerators<Enum, next + 1>();
  return next;
}

[[noreturn]] void refuse_message(const std::string& why) { throw CannotCheck("a damaged message: " + why); }

template <class T>
T read(const Json& json);

template <class T, size_t index = 0>
T read_alternative(const Json& json) {
  if constexpr (index == std::variant_size_v<T>) {
    throw CannotCheck("a message of an unknown kind");
  } else {
    if (json.at(0) != index) return read_alternative<T, index + 1>(json);
    return T(std::in_place_index<index>, read<std::variant_alternative_t<index, T>>(json.at(1)));
  }
}

template <class T>
T read(const Json& json) {
  T value{};
  if constexpr (std::is_enum_v<T>) {
    const int number = read<int>(json);
    if (number < 0 || number >= count_enumerators<T>()) refuse_message("a choice that does not exist");
    value = static_cast<T>(number);
  } else if constexpr (Plain<T>) {
    if (std::is_integral_v<T> && json.is_number_float()) refuse_message("a fraction in place of a whole number");
    json.get_to(value);
  } else if constexpr (Optional<T>) {
    if (!json.empty()) value = read<typename T::value_type>(json.at(0));
  } else if constexpr (Variant<T>) {
    value = read_alternative<T>(json);
  } else if constexpr (Map<T>) {
    for (const Json& item : json) value[read<std::string>(item.at(0))] = read<typename T::mapped_type>(item.at(1));
  } else if constexpr (Sequence<T>) {
    for (const Json& item : json) value.insert(value.end(), read<typename T::value_type>(item));
  } else {
    size_t next = 0;
    std::apply([&](auto&... field) { ((field = read<std::decay_t<decltype(field)>>(json.at(next++))), ...); },
               fields(value));
  }
  return value;
}

std::string to_bytes(const Json& json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

// The library's reader recurses without a limit, so a message may hold only what `write` makes, and not too deep.
void require_plain_cbor(const std::string& bytes) {
  constexpr size_t kDeepest = 32;
  constexpr unsigned kText = 3;
  constexpr unsigned kArray = 4;
  constexpr unsigned kSimple = 7;
  std::vector<uint64_t> awaited{1};  // the items that each open array still lacks
  for (size_t next = 0; next < bytes.size() && !awaited.empty();) {
    const unsigned kind = static_cast<unsigned char>(bytes[next]) >> 5U;
    const unsigned low = static_cast<unsigned char>(bytes[next++]) & 31U;
    if (low > 27 || (kind > 1 && kind != kText && kind != kArray && kind != kSimple)) refuse_message("a foreign item");
    uint64_t count = low < 24 ? low : 0;
    for (unsigned left = low < 24 ? 0 : 1U << (low - 24); left > 0 && next < bytes.size(); --left)
      count = count << 8U | static_cast<unsigned char>(bytes[next++]);
    if ((kind == kText || kind == kArray) && count > bytes.size() - next) refuse_message("it is cut short");
    --awaited.back();
    if (kind == kText) next += count;
    if (kind == kArray) awaited.push_back(count);
    if (awaited.size() > kDeepest) refuse_message("it is nested too deeply");
    while (!awaited.empty() && awaited.back() == 0) awaited.pop_back();
  }
}

template <class T>
T from_bytes(const std::string& bytes) {
  require_plain_cbor(bytes);
  try {
    return read<T>(Json::from_cbor(bytes));
  } catch (const Json::exception& error) {
    refuse_message(error.what());
  }
}

}  // namespace

std::string encode(const Request& request) { return to_bytes(write(request)); }
std::string encode(const Reply& reply) { return to_bytes(write(reply)); }
Request decode_request(const std::string& bytes) { return from_bytes<Request>(bytes); }
Reply decode_reply(const std::string& bytes) { return from_bytes<Reply>(bytes); }

}  // namespace dpcheck
