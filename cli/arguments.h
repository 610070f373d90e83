// From a request back to the command line that gives it.
#pragma once

#include "resolver/spec/request.h"

namespace tpurun {

/// The flags that change a spec, and then `--` and the words after it.
Strings spec_flags(const Request& request);
/// The same after the spec's name, and the flags that only `run` has for the job.
Strings job_arguments(const Request& request);

/// Of the value of a `--set`, in lower case.
std::string assigned_key(const std::string& assignment);
/// `earlier` with the flags of `later` on top. New hosts replace the earlier ones.
Request with_later_flags(Request earlier, const Request& later);

}  // namespace tpurun
