#pragma once

#include <stdexcept>
#include <string>

#include "base/problem.h"

namespace tpurun {

/// Why a TPU cannot be found or used. No text in it holds a credential.
struct TpuError : std::runtime_error {
  TpuError(Problem error_kind, const std::string& message, std::string remedy = {})
      : std::runtime_error(message), kind(error_kind), hint(std::move(remedy)) {}

  Problem kind;
  std::string hint;
};

}  // namespace tpurun
