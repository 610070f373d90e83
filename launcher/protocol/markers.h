// The lines that a host prints before the first frame. Anything else there is a login script's chatter.
#pragma once

#include <string_view>

namespace tpurun::marker {

inline constexpr std::string_view kPrefix = "TPURUN-BOOT ";
inline constexpr std::string_view kReady = "ready";  ///< Frames follow.
inline constexpr std::string_view kGone = "gone";    ///< There is no agent to resume.
inline constexpr std::string_view kLacking =
    "lacking";  ///< Name a host that has the agent, or send a blank line.
inline constexpr std::string_view kUpload = "upload";    ///< Send the agent.
inline constexpr std::string_view kTaken = "taken";      ///< Send its next piece.
inline constexpr std::string_view kForeign = "foreign";  ///< With the host's system and architecture.
inline constexpr std::string_view kNoRoom = "no-room";   ///< With the folders that were tried.

inline constexpr std::string_view kPulling = "pulling";  ///< With the container engine's latest line.
inline constexpr std::string_view kNoContainer = "no-container";  ///< With the reason.

}  // namespace tpurun::marker
