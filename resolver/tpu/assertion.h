// The signed JWT that a service account exchanges for a token.
#pragma once

#include <string>

namespace tpurun::google {

/// Empty if `private_key` is no RSA key in PEM form.
std::string sign_assertion(const std::string& account, const std::string& key_id,
                           const std::string& private_key);

}  // namespace tpurun::google
