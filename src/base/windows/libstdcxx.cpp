// What MinGW's standard library needs for threads and paths to work.

#include "base/windows/libstdcxx.hpp"

#include <windows.h>

#include <codecvt>
#include <locale>
#include <mutex>

#ifdef _GLIBCXX_RELEASE
namespace regrad::win32 {

void waitWhileEqual(const void* address, const void* value, size_t bytes) {
  WaitOnAddress(const_cast<void*>(address), const_cast<void*>(value), bytes, INFINITE);
}

void wakeAll(const void* address) { WakeByAddressAll(const_cast<void*>(address)); }

}  // namespace regrad::win32

// std::call_once, and so a std::future, passes its function through two thread-local variables. GCC
// emulates those, and Clang looks for native ones, so here they are. Clang could emulate too, but
// then a thread's variables are freed before their destructors run (GCC's bug 83562).
namespace std {

__thread void* __once_callable;
__thread void (*__once_call)();

extern "C" void __once_proxy() { __once_call(); }

// Before 12.3 a path gives its string as UTF-8, but takes one as Latin-1, through this function
// (GCC's bug 95048). It is replaced only for Regrad and what links to it.
#if _GLIBCXX_RELEASE <= 12
codecvt_base::result codecvt<wchar_t, char, mbstate_t>::do_in(mbstate_t& state, const char* from,
                                                              const char* fromEnd,
                                                              const char*& fromNext, wchar_t* to,
                                                              wchar_t* toEnd,
                                                              wchar_t*& toNext) const {
  return codecvt_utf8_utf16<wchar_t>().in(state, from, fromEnd, fromNext, to, toEnd, toNext);
}
#endif

}  // namespace std
#endif
