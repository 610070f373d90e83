// The faults that can end a run both within an attempt and between attempts.
#pragma once

#include "launcher/supervisor/arbiter.h"

namespace tpurun {

inline Fault interruption_by(int signal, bool is_stop_request) {
  return {Outcome::interrupted,
          {.kind = Problem::interrupted,
           .message =
               is_stop_request ? "it was ended by `tpurun stop`" : "tpurun was sent " + signal_name(signal)},
          {.signal = signal}};
}

inline Fault job_timeout(const Timeouts& timeouts) {
  return {Outcome::timed_out,
          {.kind = Problem::job_timeout,
           .message = "the job reached its limit of " + format_duration(timeouts.job.value_or(kNever)),
           .hint = "raise `timeouts.job` if it needs longer"}};
}

}  // namespace tpurun
