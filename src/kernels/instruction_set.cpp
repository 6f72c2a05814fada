#include "kernels/instruction_set.hpp"

#include <cstdlib>
#include <string_view>

#include "base/cpu_features.hpp"
#include "base/error.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/instruction_set.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

namespace regrad::kernels::HWY_NAMESPACE {
namespace {

int64_t chosenTarget() { return HWY_TARGET; }

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE

#if HWY_ONCE
namespace regrad::kernels {
namespace {

HWY_EXPORT(chosenTarget);

/// Asking hwy::SupportedTargets instead would undo the cap: it resets the choice as it looks.
int64_t chosenTarget() { return HWY_DYNAMIC_DISPATCH(chosenTarget)(); }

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
  [[maybe_unused]] static const int64_t target = [] {
    const char* name = std::getenv("REGRAD_ISA");
    if (name != nullptr && *name != '\0') hwy::DisableTargets(targetsAbove(name));
    return chosenTarget();  // settles the choice before threads can race to make it
  }();
}

bool mayUseAvx512() { return chosenTarget() == HWY_AVX3; }

bool hasBfloat16Instructions() {
#ifdef __x86_64__
  return mayUseAvx512() && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool hasBfloat16Products() {
  return hasBfloat16Instructions() || std::getenv("REGRAD_EMULATE_BF16") != nullptr;
}

bool hasByteDots() {
#ifdef __x86_64__
  return mayUseAvx512() && __builtin_cpu_supports("avx512vnni");
#else
  return system::hasArmDotProduct();
#endif
}

}  // namespace regrad::kernels
#endif
