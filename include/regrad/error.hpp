#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace regrad {

/// Every failure of the library. The message names the file, node or input at fault.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace regrad
#pragma GCC visibility pop
