#include "resolver/tpu/assertion.h"

#include <jwt/jwt.hpp>

namespace tpurun::google {

std::string sign_assertion(const std::string& account, const std::string& key_id,
                           const std::string& private_key) {
  // OpenSSL would ask for the passphrase on the terminal.
  if (private_key.find("ENCRYPTED") != std::string::npos) return {};
  jwt::jwt_object token(jwt::params::algorithm("RS256"), jwt::params::secret(private_key));
  if (!key_id.empty()) token.header().add_header("kid", key_id);
  const auto now = std::chrono::system_clock::now();
  token.add_claim("iss", account)
      .add_claim("scope", "https://www.googleapis.com/auth/cloud-platform")
      .add_claim("aud", "https://oauth2.googleapis.com/token")  // Whichever URL it is sent to.
      .add_claim("iat", now)
      .add_claim("exp", now + std::chrono::hours(1));
  std::error_code error;
  const std::string signed_token = token.signature(error);
  return error ? "" : signed_token;
}

}  // namespace tpurun::google
