// A host's outputs as plain objects.
#pragma once

#include "launcher/bucket/bucket.h"
#include "launcher/protocol/errands.h"

namespace tpurun::bucket {

/// Where a run's report and logs go, within the prefix of its outputs.
inline std::string records_folder(const std::string& run_id) { return ".tpurun/" + run_id; }
inline std::string replaced_folder(const std::string& run_id) { return records_folder(run_id) + "/replaced"; }

/// Each file has a trouble of its own. Blocks.
ErrandDone upload_files(Bucket& bucket, const UploadFiles& order, const std::string& run_id);

}  // namespace tpurun::bucket
