// Comes before every source file. Without a wait of the system's own, libstdc++ 12 makes
// std::atomic::wait of a condition variable, and loses wake-ups. This is its hook for a better one.

#ifndef REGRAD_WINDOWS_LIBSTDCXX
#define REGRAD_WINDOWS_LIBSTDCXX

#include <cstddef>

#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 16
#define _GLIBCXX_HAVE_PLATFORM_WAIT 1
#define _GLIBCXX_HAVE_PLATFORM_TIMED_WAIT 1

namespace regrad::win32 {

void waitWhileEqual(const void* address, const void* value, std::size_t bytes);
void wakeAll(const void* address);

}  // namespace regrad::win32

namespace std::__detail {

template <class T>
void __platform_wait(const T* address, T value) noexcept {
  regrad::win32::waitWhileEqual(address, &value, sizeof value);
}

/// Only semaphores wait for a time, and Regrad has none: a use would fail to link.
template <class T, class Time>
bool __platform_wait_until(const T* address, T value, const Time& deadline);

inline void __platform_notify(const void* address, bool /*all*/) noexcept {
  regrad::win32::wakeAll(address);
}

}  // namespace std::__detail
#endif
#endif
