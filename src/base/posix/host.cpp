#include "base/host.hpp"

#include <unistd.h>

#include <array>

namespace regrad {

std::string hostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace regrad
