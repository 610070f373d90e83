#include "launcher/detached/replication.h"

#include "launcher/protocol/fields.h"

namespace tpurun::detached {

std::string encode_events(const std::vector<ReplicatedEvent>& entries) { return fields::encode(entries); }
std::vector<ReplicatedEvent> decode_events(std::string_view bytes) {
  return fields::decode<std::vector<ReplicatedEvent>>(bytes);
}

std::string encode_plan(Plan plan) {
  plan.env = plan.forwarded_by_name = plan.forwarded_by_pattern = {};
  for (std::vector<Host>* hosts : {&plan.hosts, &plan.spares}) {
    for (Host& host : *hosts) host.env = {};
  }
  return encode_whole_plan(std::move(plan));
}

std::string encode_whole_plan(Plan plan) {
  for (std::vector<Host>* hosts : {&plan.hosts, &plan.spares}) {
    for (Host& host : *hosts) host.login = {};
  }
  return fields::encode(plan);
}

Plan decode_plan(std::string_view bytes) { return fields::decode<Plan>(bytes); }

}  // namespace tpurun::detached
