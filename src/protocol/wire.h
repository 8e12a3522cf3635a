// The wire form of requests and replies: CBOR, which carries NaN, infinity and bytes that are not UTF-8.
#pragma once

#include <string>

#include "protocol/request.h"

namespace dpcheck {

std::string encode(const Request& request);
std::string encode(const Reply& reply);

// Both throw CannotCheck for bytes that are not a message.
Request decode_request(const std::string& bytes);
Reply decode_reply(const std::string& bytes);

}  // namespace dpcheck
