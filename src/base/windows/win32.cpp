#include "base/windows/win32.hpp"

#include <io.h>

#include <array>

#include "base/error.hpp"

namespace regrad::win32 {

Handle open(const std::filesystem::path& path, DWORD access, DWORD sharing, DWORD creation,
            DWORD flags, void* permissions) {
  SECURITY_ATTRIBUTES security{sizeof security, permissions, FALSE};
  return own(CreateFileW(path.c_str(), access, sharing, &security, creation, flags, nullptr));
}

int descriptorOf(Handle file, const std::filesystem::path& path) {
  if (!file) failOn("write", path);
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file.get()), 0);
  if (descriptor < 0) failOn("write", path, ERROR_TOO_MANY_OPEN_FILES);
  std::ignore = file.release();
  return descriptor;
}

HANDLE handleOf(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

std::string describe(DWORD error) {
  std::array<wchar_t, 512> words{};
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, error, 0,
                 words.data(), words.size(), nullptr);
  const std::string text = std::filesystem::path(words.data()).string();
  return text.empty() ? fmt::format("error {}", error)
                      : text.substr(0, text.find_last_not_of(". \r\n") + 1);
}

void failOn(std::string_view action, const std::filesystem::path& path, DWORD error) {
  fail("cannot {} '{}': {}", action, path.string(), describe(error));
}

bool patiently(FunctionRef<bool()> attempt) {
  for (const ULONGLONG end = GetTickCount64() + 2000; !attempt(); Sleep(2)) {
    const DWORD error = GetLastError();
    const bool isInUse = error == ERROR_SHARING_VIOLATION || error == ERROR_ACCESS_DENIED ||
                         error == ERROR_DELETE_PENDING;
    if (!isInUse || GetTickCount64() > end) return false;
  }
  return true;
}

}  // namespace regrad::win32
