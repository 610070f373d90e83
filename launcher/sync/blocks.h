// The files that a host wants, as one stream of blocks. tpurun and a relay both send that.
#pragma once

#include <functional>

#include "launcher/sync/listing.h"

namespace tpurun::sync {

struct Place {
  size_t file = 0;  ///< Among the wanted ones.
  int64_t offset = 0;
  auto operator<=>(const Place&) const = default;
};

/// Where the content of an entry can be read, and how much of it is there yet.
struct Content {
  std::string path;
  int64_t bytes = 0;
};
using FindContent = std::function<Content(uint32_t index)>;

struct Block {
  std::string bytes;
  Place end;  ///< Still the start, if nothing more is there yet.
};

/// `files` are indices into the listing. What cannot be read goes as zeros, and the receiver then finds that
/// the hash is wrong.
Block read_block(const Listing& listing, const std::vector<uint32_t>& files, Place start,
                 const FindContent& find);

}  // namespace tpurun::sync
