// What a run's results have to do with buckets. Every call blocks, and throws Interrupted.
#pragma once

#include "launcher/session/fetch/fetching.h"
#include "launcher/session/fetch/here_copy.h"
#include "launcher/session/supply/couriers.h"

namespace tpurun {

// uploads.cpp

/// An output on its way from a host to a bucket.
struct Upload {
  Download* source = nullptr;  ///< It is told how that has ended. Its draft is not used.
  std::string writer;
  std::string url, name;  ///< The name changes where hosts have different files of one.
};

struct UploadWish {
  std::string run_id;
  int64_t keeps_since = 0;  ///< As in UploadFiles.
  /// Whether this run has put that object there, and whether it is to stay as it is.
  std::function<bool(const std::string& object)> is_own, is_taken;
};

/// Gives the objects that have been kept, since they were another's.
Strings upload_all(const Plan& plan, Fleet& fleet, Lender& lender, std::vector<Upload>& uploads,
                   const UploadWish& wish);

/// Puts the report and the logs beside the outputs. Gives what went wrong.
std::optional<std::string> upload_records(const Plan& plan, const std::string& run_directory);

// bucket_checkpoints.cpp

/// Has the hosts upload their newest checkpoint, unless the bucket has it.
HereCopy::Result upload_newest(const Plan& plan, const std::string& run_id, const Strings& silent,
                               AgentImages agents, Lender& lender);

/// Brings the newest checkpoint there as `folder`, or under the next free name. Gives what went wrong.
std::optional<Finding> fetch_checkpoint(const std::string& url, const std::string& folder, Duration patience,
                                        const Say& say);

}  // namespace tpurun
