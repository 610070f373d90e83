// The keys `tpu` and `instances`: which machines the user wants, and how to get to them.
#pragma once

#include <map>
#include <optional>

#include "base/text.h"
#include "base/time.h"

namespace tpurun {

struct TpuName {
  enum class Kind : uint8_t { any, node, queued_resource, address, self, instance, group };
  Kind kind = Kind::any;
  std::string name;
  std::string project, zone;  ///< Only from a full path. For a regional group, `zone` is its region.
};

struct TpuWish {
  enum class Address : uint8_t { automatic, internal, external, iap };
  std::vector<TpuName> names;
  std::string project, zone;
  Ranges workers;  ///< None for all.
  Address address = Address::automatic;
  Duration wait{};
  std::string runtime_version;
  // These are for `instances`, whose machines are no slice.
  bool is_for_instances = false;
  std::map<std::string, std::string> labels;
  Strings spare_names;
  size_t spare_count = 0;  ///< So many of those that are found stand by.
  size_t fewest = 0;       ///< So many must run; 0 for as many as train.

  const char* key() const { return is_for_instances ? "instances" : "tpu"; }

  bool includes(size_t worker) const {
    return workers.empty() || is_within(static_cast<int64_t>(worker), workers);
  }
};

}  // namespace tpurun
