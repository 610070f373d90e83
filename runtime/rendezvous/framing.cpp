#include "runtime/rendezvous/framing.h"

#include <cstring>

namespace tpurun::wire {
namespace {

using Length = uint32_t;

void append_field(std::string& out, std::string_view field) {
  const auto length = static_cast<Length>(field.size());
  out.append(reinterpret_cast<const char*>(&length), sizeof length).append(field);
}

std::optional<size_t> length_at(std::string_view bytes) {
  Length length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  return length;
}

}  // namespace

std::string pack(const Strings& fields) {
  std::string body;
  for (const std::string& field : fields) append_field(body, field);
  std::string message;
  append_field(message, body);
  return message;
}

std::optional<Strings> unpack(std::string& bytes, size_t most_bytes) {
  const std::optional<size_t> total = length_at(bytes);
  if (total > most_bytes) return Strings{};
  if (!total || bytes.size() < sizeof(Length) + *total) return std::nullopt;
  Strings fields;
  for (std::string_view rest = std::string_view(bytes).substr(sizeof(Length), *total); !rest.empty();) {
    const std::optional<size_t> length = length_at(rest);
    if (!length || sizeof(Length) + *length > rest.size()) return Strings{};
    fields.emplace_back(rest.substr(sizeof(Length), *length));
    rest.remove_prefix(sizeof(Length) + *length);
  }
  bytes.erase(0, sizeof(Length) + *total);
  return fields;
}

}  // namespace tpurun::wire
