// The job's store and barrier, which tpurun keeps, and the words that need no answer.
#pragma once

#include "runtime/rendezvous/line.h"

namespace tpurun::rendezvous {

// These throw std::runtime_error, or std::invalid_argument for what is too large.
void put(const std::string& key, const std::string& value);
std::string get(const std::string& key);
void barrier();

/// Whether the agent has got it; if not, errno says why.
bool tell(const std::string& word, bool until_heard = false);

}  // namespace tpurun::rendezvous
