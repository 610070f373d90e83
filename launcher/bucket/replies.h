// What rclone's replies mean.
#pragma once

#include "launcher/bucket/bucket.h"

namespace tpurun::bucket {

Error error_of(const std::string& text);
Object object_of(const nlohmann::json& item, std::string name);
/// From a listing below `prefix`, in the order of their names.
std::vector<Object> objects_of(const nlohmann::json& reply, const std::string& prefix);

}  // namespace tpurun::bucket
