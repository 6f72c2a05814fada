#include "base/paths.hpp"

#include <optional>

#include "base/digest.hpp"
#include "base/windows/win32.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

constexpr DWORD kLongestPath = 1 << 15;

/// A file or a folder, only to ask about it.
win32::Handle lookAt(const fs::path& path) {
  return win32::open(path, 0, win32::kShareAll, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
}

std::optional<BY_HANDLE_FILE_INFORMATION> factsOf(const fs::path& path) {
  BY_HANDLE_FILE_INFORMATION facts{};
  const win32::Handle file = lookAt(path);
  if (!file || !GetFileInformationByHandle(file.get(), &facts)) return std::nullopt;
  return facts;
}

uint64_t indexOf(const BY_HANDLE_FILE_INFORMATION& facts) {
  return uint64_t{facts.nFileIndexHigh} << 32 | facts.nFileIndexLow;
}

/// Past links, junctions and short names; empty where nothing is there.
fs::path finalPath(const fs::path& path) {
  const win32::Handle file = lookAt(path);
  if (!file) return {};
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetFinalPathNameByHandleW(file.get(), name.data(), kLongestPath, 0));
  if (name.starts_with(LR"(\\?\UNC\)")) return L'\\' + name.substr(7);
  return name.starts_with(LR"(\\?\)") ? name.substr(4) : name;
}

}  // namespace

fs::path absolutePath(const fs::path& path) {
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetFullPathNameW(path.c_str(), kLongestPath, name.data(), nullptr));
  return name.c_str();
}

fs::path resolved(const fs::path& path) {
  const fs::path whole = absolutePath(path);
  if (fs::path found = finalPath(whole); !found.empty()) return found;
  // A server alone is no folder, and would be taken for one on the current drive.
  const fs::path folder = whole.parent_path();
  if (!folder.has_relative_path() || absolutePath(folder) != folder) return whole;
  return resolved(folder) / whole.filename();
}

bool isSameFile(const fs::path& a, const fs::path& b) {
  const auto first = factsOf(a), second = factsOf(b);
  // Some network drives give all files the index 0.
  if (first && second && indexOf(*first) != 0 && indexOf(*first) == indexOf(*second) &&
      first->dwVolumeSerialNumber == second->dwVolumeSerialNumber) {
    return true;
  }
  return CompareStringOrdinal(resolved(a).c_str(), -1, resolved(b).c_str(), -1,
                              /*bIgnoreCase=*/TRUE) == CSTR_EQUAL;
}

// MinGW's last_write_time counts whole seconds, and the system's own clock ticks only 64 times in
// one. But a replacement has another index.
uint64_t versionOf(const fs::path& path) {
  const auto facts = factsOf(path);
  if (!facts) return 0;
  const FILETIME written = facts->ftLastWriteTime;
  Digest digest;
  digest.number(indexOf(*facts)).number(written.dwHighDateTime).number(written.dwLowDateTime);
  return digest.value();
}

}  // namespace regrad
