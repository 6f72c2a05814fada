#include "kernels/instruction_set.hpp"

#include "kernels/simd.hpp"

#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "base/error.hpp"

namespace regrad::kernels {
namespace {

/// Highway gives better targets lower bits.
int64_t targetsAbove(std::string_view name) {
  if (name == "avx512") return 0;
  if (name == "avx2") return HWY_AVX2 - 1;
  if (name == "neon") return 0;
  require(name == "portable", "REGRAD_ISA is '{}', but must be avx512, avx2, neon or portable",
          name);
  return ~(HWY_EMU128 | HWY_SCALAR);
}

}  // namespace

void capInstructionSet() {
  [[maybe_unused]] static const bool done = [] {
    const char* name = std::getenv("REGRAD_ISA");
    if (name != nullptr && *name != '\0') hwy::DisableTargets(targetsAbove(name));
    return true;
  }();
}

bool mayUseAvx512() { return (hwy::SupportedTargets() & HWY_AVX3) != 0; }

bool hasBfloat16Products() {
#ifdef __x86_64__
  return mayUseAvx512() && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace regrad::kernels
