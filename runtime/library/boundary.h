// No exception crosses into C.
#pragma once

#include "runtime/include/tpurun.h"
#include "runtime/rendezvous/line.h"

namespace tpurun::library {

/// Keeps the message for tpurun_last_error.
tpurun_status note_error(tpurun_status status, const char* message) noexcept;

template <class Work>
tpurun_status guarded(const Work& work) {
  try {
    work();
    return TPURUN_OK;
  } catch (const std::invalid_argument& error) {
    return note_error(TPURUN_INVALID, error.what());
  } catch (const rendezvous::Interruption& error) {
    return note_error(TPURUN_INTERRUPTED, error.what());
  } catch (const std::exception& error) {
    return note_error(TPURUN_FAILED, error.what());
  }
}

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

}  // namespace tpurun::library
