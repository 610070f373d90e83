// A message is its index in the variant and then its fields in order. Numbers are in the machine's
// own byte order, since an agent only runs on tpurun's architecture.
#include "launcher/protocol/codec.h"

#include <boost/pfr/core.hpp>
#include <cstring>

namespace tpurun {
namespace {

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Duration>;

template <class T>
concept List = requires(T list) { list.emplace_back(); };

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (Plain<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    put(out, static_cast<uint32_t>(value.size()));
    out.append(value);
  } else if constexpr (List<T>) {
    put(out, static_cast<uint32_t>(value.size()));
    for (const auto& item : value) put(out, item);
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { put(out, field); });
  }
}

std::string_view take_bytes(std::string_view& in, size_t count) {
  if (count > in.size()) throw ProtocolError("a message is cut short");
  const std::string_view bytes = in.substr(0, count);
  in.remove_prefix(count);
  return bytes;
}

template <class T>
void take(std::string_view& in, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = take_bytes(in, 1)[0] != 0;
  } else if constexpr (Plain<T>) {
    std::memcpy(static_cast<void*>(&value), take_bytes(in, sizeof value).data(), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string> || List<T>) {
    uint32_t count = 0;
    take(in, count);
    if constexpr (List<T>) {
      for (uint32_t i = 0; i < count; ++i) take(in, value.emplace_back());
    } else {
      value = take_bytes(in, count);
    }
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { take(in, field); });
  }
}

template <class Variant>
std::string encode_variant(const Variant& message) {
  std::string out(1, static_cast<char>(message.index()));
  std::visit([&](const auto& alternative) { put(out, alternative); }, message);
  return out;
}

template <class Variant, size_t Index = 0>
Variant decode_variant(std::string_view in) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    throw ProtocolError("a message is of no known kind");
  } else {
    if (in.empty() || static_cast<unsigned char>(in[0]) != Index)
      return decode_variant<Variant, Index + 1>(in);
    in.remove_prefix(1);
    std::variant_alternative_t<Index, Variant> message;
    take(in, message);
    if (!in.empty()) throw ProtocolError("a message is too long");
    return message;
  }
}

}  // namespace

std::string encode(const Order& order) { return encode_variant(order); }
std::string encode(const Report& report) { return encode_variant(report); }
Order decode_order(std::string_view bytes) { return decode_variant<Order>(bytes); }
Report decode_report(std::string_view bytes) { return decode_variant<Report>(bytes); }

}  // namespace tpurun
