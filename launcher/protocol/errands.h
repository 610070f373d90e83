// Errands: the long transfers of a host, with a bucket or into its cache of data. Each is answered by
// ErrandDone, and by ErrandMoves while it gets on.
#pragma once

#include <variant>

#include "base/problem.h"
#include "launcher/protocol/checkpoint.h"

namespace tpurun {

/// Where a run that may have ended keeps its checkpoints.
struct StorePlace {
  Workdir workdir;
  std::string folder;
};

// The cache of data. A tree is one version of a data set, and the indices are those of its listing.

/// Gives each tree's hash, or 0 if it is not whole. None of them is dropped while the agent lives.
struct FindTrees {
  std::vector<uint64_t> versions;
};
/// Make room for the tree, and serve the cache to the other hosts. Gives the hash of each file that is there.
struct BeginTree {
  uint64_t version = 0;
  std::string listing;  ///< Compressed.
  RunKey key;
  std::string host;
};
struct WritePieces {
  struct Piece {
    uint32_t file = 0;
    int64_t offset = 0, size = 0;
  };
  std::vector<Piece> pieces;
  std::string bytes;  ///< Compressed.
};
/// Get these files from the bucket. Gives their hashes.
struct TakeObjects {
  std::vector<uint32_t> files;
};
struct PullFiles {
  struct Share {
    StoreAddress source;
    std::vector<uint32_t> files;
    std::vector<uint64_t> hashes;
  };
  std::vector<Share> shares;
  Duration timeout{};
};
/// Gives the tree's hash.
struct PlaceTree {
  std::vector<uint64_t> hashes;
};
/// Drop all that no live run uses, and forget which `setup` has run.
struct FreeCache {};

/// In a pod: have it end so long after its last agent has.
struct SetLinger {
  Duration linger{};
};

// Buckets.

/// It comes before any other errand with a bucket.
struct UseBuckets {
  uint64_t client = 0;  ///< The tree that holds rclone; 0 for the one on the host's PATH.
  Variables variables;
  Duration patience{};  ///< With a bucket that does not answer.
  std::string run_id, host;
};
struct LendKeys {
  Strings keys;  ///< Each as NAME=VALUE. There are none if tpurun has found none.
  /// If these are given, the keys are renewed ones for that run's agent, which may not be the one that is
  /// told.
  std::string run_id, host;
};
struct TryWriting {};
/// Gives a compressed listing whose dates stand for the objects' versions.
struct ListObjects {};
/// Take the lease on a prefix of checkpoints, and give its lists.
struct OpenPrefix {
  int attempt = 0;
};
/// Put those of the files into the store that none of the sources has.
struct DownloadShare {
  SavedFiles files;
  std::vector<StoreAddress> sources;
  RunKey key;
};
/// It cuts short the errand before it.
struct UploadShare {
  SavedFiles files;
  int64_t save_bytes = 0;
  std::optional<StorePlace> place;  ///< Outside an attempt.
};
/// Make the checkpoint count, and remove what is no longer needed. Gives the lists that are left.
struct CommitList {
  Checkpoint checkpoint;
  int attempt = 0;
};
struct HashFiles {
  Strings paths;
};
struct UploadFiles {
  struct File {
    std::string path, name;
    int64_t size = 0, modified = 0;
    bool may_change = false;  ///< Whatever is there will do.
    bool is_own = false;      ///< The object of that name is this run's.
  };
  std::vector<File> files;
  /// Another's object is kept before it is replaced, if it is newer than this. In nanoseconds since 1970.
  int64_t keeps_since = INT64_MAX;
  Strings withdrawn;  ///< Objects that the files make needless.
};

struct Errand {
  using Task = std::variant<FindTrees, BeginTree, WritePieces, TakeObjects, PullFiles, PlaceTree, FreeCache,
                            SetLinger, UseBuckets, LendKeys, TryWriting, ListObjects, OpenPrefix,
                            DownloadShare, UploadShare, CommitList, HashFiles, UploadFiles>;
  Task task;
  std::string url;
  int step = 0;  ///< Only the supervisor's have one. They end with their attempt, and then have no answer.
};

struct ErrandMoves {};

struct ErrandDone {
  struct FileTrouble {
    uint32_t file = 0;
    std::string reason;
    bool is_gone = false;
  };
  Problem kind = Problem::none;  ///< If it has failed.
  std::string trouble, hint;
  bool needs_keys = false;  ///< It may work once the host has been lent some.
  int step = 0;

  std::vector<uint64_t> hashes;
  std::string machine;  ///< As `uname -m` gives it.
  StoreAddress server;  ///< Of the cache.
  std::string listing;
  std::vector<Checkpoint> checkpoints;  ///< The newest first.
  std::vector<FileTrouble> troubles;
  Strings replaced;
  int64_t freed = 0, held = 0;

  bool has_failed() const { return kind != Problem::none; }
};

}  // namespace tpurun
