// Reading the progress bars of tqdm, Lightning and Keras.
#pragma once

#include <optional>
#include <string>

#include "base/time.h"

namespace tpurun::agent {

struct Bar {
  std::string step;  ///< As in "12/100".
  std::optional<Duration> time_left;
};

/// The latest in this output. One that has run to its end only counts if there is no other.
std::optional<Bar> find_bar(std::string_view output);

}  // namespace tpurun::agent
