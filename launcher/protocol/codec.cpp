#include "launcher/protocol/codec.h"

#include "launcher/protocol/fields.h"

namespace tpurun {

std::string encode(const Order& order) { return fields::encode(order); }
std::string encode(const Report& report) { return fields::encode(report); }
Order decode_order(std::string_view bytes) { return fields::decode<Order>(bytes); }
Report decode_report(std::string_view bytes) { return fields::decode<Report>(bytes); }

}  // namespace tpurun
