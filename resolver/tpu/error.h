#pragma once

#include <stdexcept>
#include <string>

namespace tpurun {

/// Why a TPU cannot be found or used. No text in it holds a credential.
struct TpuError : std::runtime_error {
  TpuError(std::string error_kind, const std::string& message, std::string remedy = {})
      : std::runtime_error(message), kind(std::move(error_kind)), hint(std::move(remedy)) {}

  std::string kind, hint;
};

}  // namespace tpurun
