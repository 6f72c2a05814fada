#include "../posix/program.hpp"

#include <mach-o/dyld.h>

#include <array>
#include <climits>

namespace regrad::cli {

std::filesystem::path programAsCalled() {
  std::array<char, PATH_MAX> name{};
  uint32_t size = name.size();
  _NSGetExecutablePath(name.data(), &size);
  return name.data();
}

}  // namespace regrad::cli
