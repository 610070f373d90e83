// Everything that tpurun asks of Google. A job without `tpu` or `instances` never makes one of these.
#pragma once

#include <functional>
#include <memory>

#include "resolver/plan/plan.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/wish.h"

namespace tpurun {

namespace google {
class Api;
}

struct TpuRemark {
  Problem kind = Problem::none;  ///< Of a warning; `none` for progress.
  std::string message, hint;
};
using Remark = std::function<void(const TpuRemark&)>;

struct PodHost {
  std::string name, address;
  PodPlace place;
  Login login;  ///< What the spec's `ssh` leaves out.
  bool is_spare = false, is_down = false;
};

struct FoundTpu {
  Tpu tpu;
  std::vector<PodHost> hosts;  ///< None for a TPU Node.
  bool is_unordered = false;   ///< Only the hosts themselves know their workers' numbers.
};

/// Puts the hosts of each slice in the order of their numbers, and leaves out those that the wish does.
/// Throws TpuError unless each number is there once.
void order_workers(FoundTpu& found, const std::vector<int>& numbers, const TpuWish& wish);

/// What has become of a TPU.
struct TpuFate {
  Problem kind = Problem::none;  ///< `preempted`, `maintenance`, `tpu_stopped` or `tpu_deleted`, if known.
  std::string message, hint;
  std::string host;
  bool is_unknown = false;  ///< Google could not be asked.
};

/// Every call blocks. All but `fate_of` may throw TpuError or Interrupted.
class Cloud {
 public:
  struct Needs {
    bool logins = false, has_username = false;
  };

  /// `patience` bounds each call to Google, with its retries.
  Cloud(const Strings& environment, Duration patience);

  FoundTpu find(const TpuWish& wish, Needs needs, const Remark& remark) const;
  /// Compares a TPU's runtime with the installed packages, and switches it if the wish says so.
  void match_runtime(const TpuWish& wish, const Plan& plan, const std::vector<Package>& installed,
                     const Remark& remark) const;
  /// Asks again and again for `persistence` while all seems well, since the API learns late.
  TpuFate fate_of(const Tpu& tpu, Duration persistence) const;

 private:
  std::shared_ptr<google::Api> api_;
};

}  // namespace tpurun
