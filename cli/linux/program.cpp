#include "../posix/program.hpp"

#include <sys/auxv.h>

namespace regrad::cli {

std::filesystem::path programAsCalled() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number
  return reinterpret_cast<const char*>(getauxval(AT_EXECFN));
}

}  // namespace regrad::cli
