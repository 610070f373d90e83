// Messages as bytes.
#pragma once

#include <stdexcept>

#include "launcher/protocol/reports.h"

namespace tpurun {

/// The other end sent something that no tpurun would.
struct ProtocolError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string encode(const Order& order);
std::string encode(const Report& report);
/// These throw ProtocolError, and allocate no more than the input justifies.
Order decode_order(std::string_view bytes);
Report decode_report(std::string_view bytes);

}  // namespace tpurun
