// Checkpoints under a prefix of a bucket, stored by content:
//
//   tpurun.1/aside/GENERATION-N     the last list before `--fresh`, or before a person emptied the folder
//   tpurun.1/contents/HASH-SIZE     a file's content, once
//   tpurun.1/leases/                who may write
//   tpurun.1/lists/GENERATION-N     a Checkpoint, which is written after all its contents
//
// Every call blocks, and may throw Error and std::system_error.
#pragma once

#include "launcher/bucket/lease.h"
#include "launcher/checkpoint/store.h"

namespace tpurun::bucket {

inline constexpr std::string_view kLeases = "tpurun.1/leases/";

/// The newest first.
std::vector<Checkpoint> read_checkpoints(Bucket& bucket);

/// Opens as many of the files as it can spare descriptors for, so that the job's next saves cannot displace
/// them.
std::vector<Fd> pin_contents(const checkpoint::Store& store, const SavedFiles& files);
void upload_contents(Bucket& bucket, const checkpoint::Store& store, const SavedFiles& files,
                     std::vector<Fd> pinned);
/// What is missing or damaged in the bucket is left out.
void download_contents(Bucket& bucket, const checkpoint::Store& store, const SavedFiles& files);

/// Takes the lease if need be. Gives the checkpoints that are left.
std::vector<Checkpoint> commit(Bucket& bucket, Lease& lease, int attempt, Checkpoint checkpoint);

/// Makes `folder`, which must not exist, as the first host would get it.
void download_folder(Bucket& bucket, const Checkpoint& checkpoint, const std::string& folder);

/// Removes what has been set aside, and gives its size. Throws if a live run has the prefix.
int64_t remove_aside(Bucket& bucket);

}  // namespace tpurun::bucket
