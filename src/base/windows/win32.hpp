#pragma once

#include <windows.h>

#include <filesystem>
#include <memory>
#include <string>

#include "base/function_ref.hpp"

// What the files of this folder share. Paths need no care: MinGW's std::filesystem takes every
// std::string for UTF-8, whatever the system's code page (see libstdcxx.cpp).

namespace regrad::win32 {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

struct Closer {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, Closer>;

/// Null where the call that gave `handle` failed.
inline Handle own(HANDLE handle) {
  return Handle(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

Handle open(const std::filesystem::path& path, DWORD access, DWORD sharing = kShareAll,
            DWORD creation = OPEN_EXISTING, DWORD flags = 0, void* permissions = nullptr);
/// Takes over a file that was opened to be written, or throws why it was not.
int descriptorOf(Handle file, const std::filesystem::path& path);
HANDLE handleOf(int descriptor);

std::string describe(DWORD error = GetLastError());
[[noreturn]] void failOn(std::string_view action, const std::filesystem::path& path,
                         DWORD error = GetLastError());

/// Repeats `attempt` for two seconds while it fails as it does on a file that is in use. Virus
/// scanners and indexers open every new file for a moment.
bool patiently(FunctionRef<bool()> attempt);

}  // namespace regrad::win32
