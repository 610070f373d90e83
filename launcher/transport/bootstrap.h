// From a bare `sh` to a running agent: start the cached copy, or upload it first.
//
// The login shell only ever sees the word "sh", so its dialect does not matter; the script follows on stdin.
#pragma once

#include <span>

#include "launcher/protocol/leases.h"
#include "launcher/protocol/orders.h"
#include "launcher/transport/failure.h"

namespace tpurun {

struct AgentImage {
  std::string_view bytes;
  std::string_view zstd, gzip;  ///< The same, for hosts that have those programs.
  std::string_view hash;
  std::string_view architecture;  ///< As `uname -m` gives it.
  std::string_view checksum;      ///< As `b2sum` gives it.
};

/// One for each architecture, with tpurun's own first.
using AgentImages = std::span<const AgentImage>;

inline constexpr const char* kOtherAgentHint =
    "for x86-64 and Arm, use a package of tpurun, or build it after `scripts/install-packages.sh cross`";

class Bootstrap {
 public:
  /// A part of the agent.
  struct Piece {
    std::string header;
    std::string_view bytes;
  };
  struct Step {
    bool asks_for_seed = false;  ///< It waits for `seed_line`.
    std::optional<Piece> piece;
    std::optional<int> percent_taken;
    std::optional<std::string> first_frames;  ///< Present once the agent is there.
    std::optional<Failure> failure;
    std::optional<std::string> pulling;  ///< The container engine's latest line.
  };

  /// Each piece of an upload is sized to take about `piece_time`.
  Bootstrap(AgentImages images, Duration piece_time) : images_(images), piece_time_(piece_time) {}

  /// With `may_use_seed`, a host that lacks the agent first asks whether another host serves it.
  std::string script(const Strings& agent_arguments, bool may_use_seed = false) const;
  /// Without addresses, the agent is uploaded.
  static std::string seed_line(const PeerAddress& seed);
  /// Takes what the host has printed, and says what comes next.
  Step feed(std::string_view bytes);
  /// What the host printed that was not meant for tpurun.
  const std::string& chatter() const { return chatter_; }

 private:
  Piece next_piece();

  AgentImages images_;
  Duration piece_time_;
  std::string line_, chatter_;
  std::string_view upload_;
  size_t sent_ = 0, piece_size_ = 0;
  Time piece_sent_at_{};
};

}  // namespace tpurun
