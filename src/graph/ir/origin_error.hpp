#pragma once

#include <string>
#include <utility>

#include "tegula/error.hpp"

namespace tegula::graph {

// An error whose message already starts with the place in the file that is to blame, such as "Conv 'stem'".
class OriginError : public Error {
 public:
  // `link` comes between the two in the message. The origin may be empty.
  OriginError(ErrorKind kind, std::string origin, const std::string& link, std::string reason)
      : Error(kind, origin + link + reason), origin_(std::move(origin)), reason_(std::move(reason)) {}

  const std::string& origin() const { return origin_; }
  const std::string& reason() const { return reason_; }

 private:
  std::string origin_, reason_;
};

}  // namespace tegula::graph
