// A list of fields on a stream: each field, and the whole, has its length in front.
#pragma once

#include "base/text.h"

namespace tpurun::wire {

std::string pack(const Strings& fields);
/// Takes the first message off `bytes`; nothing while it is incomplete. One that is malformed, or longer
/// than `most_bytes`, gives no fields.
std::optional<Strings> unpack(std::string& bytes, size_t most_bytes);

}  // namespace tpurun::wire
