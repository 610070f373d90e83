// Any value as bytes: its fields in order, with numbers in the machine's own byte order.
#pragma once

#include <boost/pfr/core.hpp>
#include <cstring>

#include "launcher/protocol/codec.h"

namespace tpurun::fields {

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Duration>;
template <class T>
concept List = requires(T list) { list.emplace_back(); };
template <class T>
concept Optional = requires(T optional) { optional.has_value(); };
template <class T>
concept Variant = requires(T variant) { variant.index(); };

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (Plain<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    put(out, static_cast<uint32_t>(value.size()));
    out.reserve(out.size() + value.size() + 64);  // Or the next field would move a long text again.
    out.append(value);
  } else if constexpr (List<T>) {
    put(out, static_cast<uint32_t>(value.size()));
    for (const auto& item : value) put(out, item);
  } else if constexpr (Optional<T>) {
    put(out, value.has_value());
    if (value) put(out, *value);
  } else if constexpr (Variant<T>) {
    put(out, static_cast<uint8_t>(value.index()));
    std::visit([&](const auto& alternative) { put(out, alternative); }, value);
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { put(out, field); });
  }
}

inline std::string_view take_bytes(std::string_view& in, size_t count) {
  if (count > in.size()) throw ProtocolError("a message is cut short");
  const std::string_view bytes = in.substr(0, count);
  in.remove_prefix(count);
  return bytes;
}

template <class T>
void take(std::string_view& in, T& value);

template <size_t Index = 0, class T>
void take_alternative(std::string_view& in, size_t wanted, T& variant) {
  if constexpr (Index == std::variant_size_v<T>) {
    throw ProtocolError("a message is of no known kind");
  } else {
    wanted == Index ? take(in, variant.template emplace<Index>())
                    : take_alternative<Index + 1>(in, wanted, variant);
  }
}

/// Throws ProtocolError, and allocates no more than the input justifies.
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
      value.reserve(std::min<size_t>(count, in.size() / 16));
      for (uint32_t i = 0; i < count; ++i) take(in, value.emplace_back());
    } else {
      value = take_bytes(in, count);
    }
  } else if constexpr (Optional<T>) {
    if (take_bytes(in, 1)[0] != 0) take(in, value.emplace());
  } else if constexpr (Variant<T>) {
    take_alternative(in, static_cast<unsigned char>(take_bytes(in, 1)[0]), value);
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { take(in, field); });
  }
}

template <class T>
std::string encode(const T& value) {
  std::string out;
  put(out, value);
  return out;
}

template <class T>
T decode(std::string_view in) {
  T value{};
  take(in, value);
  if (!in.empty()) throw ProtocolError("a message is too long");
  return value;
}

/// For a stored file, which may be missing or damaged.
template <class T>
std::optional<T> try_decode(std::string_view in) try {
  return decode<T>(in);
} catch (const ProtocolError&) {
  return std::nullopt;
}

}  // namespace tpurun::fields
