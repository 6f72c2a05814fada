#include "base/cpu_features.hpp"

#include <sys/auxv.h>

namespace regrad::system {

bool hasArmDotProduct() {
#ifdef HWCAP_ASIMDDP
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace regrad::system
