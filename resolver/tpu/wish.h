// The `tpu` key: which TPU the user wants, and how to get to it.
#pragma once

#include <optional>

#include "base/text.h"
#include "base/time.h"

namespace tpurun {

struct TpuName {
  enum class Kind : uint8_t { any, node, queued_resource, address, self };
  Kind kind = Kind::any;
  std::string name;
  std::string project, zone;  ///< Only from a full path.
};

struct TpuWish {
  enum class Address : uint8_t { automatic, internal, external, iap };
  std::vector<TpuName> names;
  std::string project, zone;
  Ranges workers;  ///< None for all.
  Address address = Address::automatic;
  Duration wait{};
  std::string runtime_version;

  bool includes(size_t worker) const {
    return workers.empty() || is_within(static_cast<int64_t>(worker), workers);
  }
};

}  // namespace tpurun
