#pragma once

// Include before any Highway header. Each instruction set is one more compilation of every kernel,
// so only these are built: AVX-512, AVX2, NEON, and the portable fallback. The bit after
// HWY_NEON is NEON without AES, which Highway 1.0.3 has no name for.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_NEON << 1 | HWY_EMU128 | HWY_SCALAR))

// HWY_EXPORT takes no template. For one on the element type, these name its two instances in each
// target's namespace, export them, and choose one: by a type, or by a DType.
// NOLINTBEGIN(bugprone-macro-parentheses): the name of a template takes none
#define REGRAD_INSTANTIATE(name)          \
  constexpr auto& name##32 = name<float>; \
  constexpr auto& name##64 = name<double>
// NOLINTEND(bugprone-macro-parentheses)
#define REGRAD_EXPORT(name) \
  HWY_EXPORT(name##32);     \
  HWY_EXPORT(name##64)
#define REGRAD_DISPATCH(T, name)             \
  [] {                                       \
    if constexpr (sizeof(T) == 4) {          \
      return HWY_DYNAMIC_DISPATCH(name##32); \
    } else {                                 \
      return HWY_DYNAMIC_DISPATCH(name##64); \
    }                                        \
  }()
#define REGRAD_FOR(dtype, name) \
  ((dtype) == DType::float64 ? HWY_DYNAMIC_DISPATCH(name##64) : HWY_DYNAMIC_DISPATCH(name##32))
