#include "runtime/collectives/call.h"

namespace tpurun::collectives {

std::string name_of(const Call& call) {
  constexpr std::array kNames{"barrier",        "all_reduce", "reduce",     "broadcast", "all_gather",
                              "reduce_scatter", "all_to_all", "all_to_all", "message"};
  return kNames.at(static_cast<size_t>(call.kind)) + (" #" + std::to_string(call.number));
}

std::string describe(const Call& call) {
  constexpr std::array kTypes{"float32", "float64", "float16", "bfloat16", "int8", "int32", "int64", "uint8"};
  constexpr std::array kOperations{"sum", "product", "min", "max", "average"};
  if (call.kind == Kind::barrier) return name_of(call);
  std::string text = name_of(call) + " (";
  if (call.kind == Kind::all_reduce || call.kind == Kind::reduce || call.kind == Kind::reduce_scatter)
    text.append(kOperations.at(call.op)).append(" of ");
  text.append(call.kind == Kind::all_to_all_uneven ? "uneven" : std::to_string(call.count))
      .append(" ")
      .append(kTypes.at(call.type));
  if (call.kind == Kind::reduce || call.kind == Kind::broadcast)
    text += ", root " + std::to_string(call.root);
  if (call.kind == Kind::message) text += ", tag " + std::to_string(call.root);
  return text + ")";
}

}  // namespace tpurun::collectives
