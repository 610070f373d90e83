#include "launcher/sync/listing.h"

#include <xxhash.h>
#include <zstd.h>

#include <array>

#include "launcher/protocol/codec.h"

namespace tpurun::sync {

Hasher::Hasher() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void Hasher::add(std::string_view bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

uint64_t Hasher::finish() {
  auto* state = static_cast<XXH3_state_t*>(state_.get());
  const uint64_t hash = XXH3_64bits_digest(state);
  XXH3_64bits_reset(state);
  return hash;
}

uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t hash_of(const Listing& listing) {
  Hasher hasher;
  for (const Entry& entry : listing)
    hasher.add(entry.path + '\0' + entry.target + '\0' + std::to_string(entry.mode) + " " +
               std::to_string(entry.hash) + '\0');
  return hasher.finish();
}

std::optional<uint64_t> hash_file(const std::string& path) {
  const Fd file = open_to_read(path);
  if (!file) return std::nullopt;
  Hasher hasher;
  std::array<char, 131072> buffer;
  ssize_t count = 0;
  while ((count = read(file.get(), buffer.data(), buffer.size())) > 0)
    hasher.add({buffer.data(), static_cast<size_t>(count)});
  return count == 0 ? std::optional(hasher.finish()) : std::nullopt;
}

std::string compress(std::string_view bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

std::string decompress(std::string_view bytes) {
  const auto size = ZSTD_getFrameContentSize(bytes.data(), bytes.size());
  std::string plain(size < (1U << 30) ? size : 0, '\0');
  if (ZSTD_decompress(plain.data(), plain.size(), bytes.data(), bytes.size()) != size)
    throw ProtocolError("a block is damaged");
  return plain;
}

}  // namespace tpurun::sync
