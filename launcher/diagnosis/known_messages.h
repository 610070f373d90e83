// What frameworks say when they fail, and what it means.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tpurun {

struct KnownMessage {
  enum class Class : uint8_t {
    cause,
    hardware,  ///< A cause for which the host is to blame.
    echo,      ///< What a process says when another has failed.
    timeout,   ///< An echo of a rank that has not come.
    mismatch,  ///< Some rank has made another call than the others.
  };
  std::string_view fragment;
  Class kind;
  std::string_view hint;
  std::string_view also;  ///< The text must hold this too.
};

/// The first entry that fits `text`; null if none does. Harmless noise has no entry.
const KnownMessage* recognise(std::string_view text);

}  // namespace tpurun
