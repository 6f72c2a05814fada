#pragma once

#include <cstddef>

// Under AddressSanitizer, any access to poisoned memory is reported. Otherwise these do nothing.

#if defined(__SANITIZE_ADDRESS__)
#define REGRAD_POISONS
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define REGRAD_POISONS
#endif
#endif

#ifdef REGRAD_POISONS
#include <sanitizer/asan_interface.h>
#endif

namespace regrad {

#ifdef REGRAD_POISONS
constexpr bool kPoisons = true;
inline void poison(const void* memory, size_t bytes) { __asan_poison_memory_region(memory, bytes); }
inline void unpoison(const void* memory, size_t bytes) {
  __asan_unpoison_memory_region(memory, bytes);
}
#else
constexpr bool kPoisons = false;
inline void poison(const void* /*memory*/, size_t /*bytes*/) {}
inline void unpoison(const void* /*memory*/, size_t /*bytes*/) {}
#endif

}  // namespace regrad
