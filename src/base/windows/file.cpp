#include "base/file.hpp"

#include <io.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/mapped_files.hpp"
#include "base/memory.hpp"
#include "base/paths.hpp"
#include "base/system.hpp"
#include "base/windows/win32.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;
using win32::descriptorOf;
using win32::failOn;
using win32::handleOf;

/// A call counts its bytes in 32 bits, and a network drive takes fewer still.
constexpr size_t kMostAtOnce = size_t{16} << 20;

/// Fills `buffer` unless the file ends first, and returns how much of it was filled.
size_t fill(HANDLE file, std::span<std::byte> buffer, const fs::path& path) {
  size_t done = 0;
  for (DWORD count = 1; count > 0 && done < buffer.size(); done += count) {
    const size_t wanted = std::min(buffer.size() - done, kMostAtOnce);
    if (!ReadFile(file, &buffer[done], wanted, &count, nullptr) &&
        GetLastError() != ERROR_BROKEN_PIPE) {
      failOn("read", path);
    }
  }
  return done;
}

/// A pipe does not know its size.
Bytes drain(HANDLE pipe, const fs::path& path) {
  const auto buffer = std::make_shared<std::vector<std::byte>>();
  size_t done = 0;
  while (done == buffer->size()) {
    buffer->resize(2 * done + 4096);
    done += fill(pipe, std::span(*buffer).subspan(done), path);
  }
  return {{buffer->data(), done}, buffer};
}

bool writeAll(int descriptor, std::span<const std::byte> bytes) {
  for (DWORD count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
    const size_t size = std::min(bytes.size(), kMostAtOnce);
    if (!WriteFile(handleOf(descriptor), bytes.data(), size, &count, nullptr)) return false;
  }
  return true;
}

/// The file stays open for as long as its bytes are in use.
Bytes viewOf(const std::shared_ptr<void>& file, const fs::path& path) {
  LARGE_INTEGER size{};
  const win32::Handle mapping(
      CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* address = mapping && GetFileSizeEx(file.get(), &size)
                      ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size.QuadPart)
                      : nullptr;
  if (address == nullptr) failOn("map", path);
  return {{static_cast<const std::byte*>(address), static_cast<size_t>(size.QuadPart)},
          std::shared_ptr<void>(address, [file](void* start) { UnmapViewOfFile(start); })};
}

/// Nobody can write the file while its bytes are in use, so MappedFiles has nothing to watch.
Bytes mapUnwritable(const fs::path& path) {
  std::shared_ptr<void> file;
  if (!win32::patiently([&] {
        file = win32::open(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE);
        return file != nullptr;
      })) {
    require(GetLastError() != ERROR_SHARING_VIOLATION,
            "cannot read '{}': another program has it open for writing", path.string());
    failOn("read", path);
  }
  return viewOf(file, path);
}

fs::path temporaryIn(const fs::path& folder) {
  std::random_device random;
  return folder / fmt::format(".regrad-{:08x}{:08x}.tmp", random(), random());
}

/// Who may use a file; empty where there is none, or its file system has no such lists.
std::vector<std::byte> permissionsOf(const fs::path& path) {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> list(size);
  if (!GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, list.data(), size, &size)) {
    list.clear();
  }
  return list;
}

/// Renames as POSIX does, while others go on reading the old file. It takes NTFS and Windows 10.
bool renameOverReaders(const fs::path& from, const fs::path& to) {
  constexpr auto kFileRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD kReplaceAsPosix = 3;
  const std::wstring name = absolutePath(to).native();
  std::vector<std::byte> buffer(sizeof(FILE_RENAME_INFO) + name.size() * sizeof(wchar_t));
  auto* request = reinterpret_cast<FILE_RENAME_INFO*>(buffer.data());
  *reinterpret_cast<DWORD*>(request) = kReplaceAsPosix;  // `Flags`, which MinGW's header lacks
  request->FileNameLength = name.size() * sizeof(wchar_t);
  std::ranges::copy(name, &request->FileName[0]);
  const win32::Handle file =
      win32::open(from, DELETE, win32::kShareAll, OPEN_EXISTING, FILE_FLAG_WRITE_THROUGH);
  return file && SetFileInformationByHandle(file.get(), kFileRenameInfoEx, request, buffer.size());
}

fs::path scratchFolder() {
  const wchar_t* chosen = _wgetenv(L"TMPDIR");
  return chosen != nullptr && *chosen != L'\0' ? chosen : fs::temp_directory_path();
}

[[noreturn]] void failOnScratch(DWORD error = GetLastError()) {
  fail("cannot unpack it in '{}': {}; TMPDIR chooses another folder", scratchFolder().string(),
       win32::describe(error));
}

}  // namespace

Bytes readFile(const fs::path& path) {
  win32::Handle file;
  if (!win32::patiently([&] {
        file = win32::open(path, GENERIC_READ, win32::kShareAll, OPEN_EXISTING,
                           FILE_FLAG_BACKUP_SEMANTICS);  // which opens a folder too
        return file != nullptr;
      })) {
    failOn("read", path);
  }
  if (GetFileType(file.get()) == FILE_TYPE_PIPE) return drain(file.get(), path);
  if (GetFileType(file.get()) == FILE_TYPE_CHAR) return {};
  BY_HANDLE_FILE_INFORMATION before{}, after{};
  if (!GetFileInformationByHandle(file.get(), &before)) failOn("read", path);
  require((before.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0,
          "cannot read '{}': Is a directory", path.string());
  const size_t size = size_t{before.nFileSizeHigh} << 32 | before.nFileSizeLow;
  if (size >= kMapFrom) return mapUnwritable(path);

  const std::shared_ptr<std::byte> memory = allocate(size);
  const size_t filled = fill(file.get(), {memory.get(), size}, path);
  if (!GetFileInformationByHandle(file.get(), &after)) failOn("read", path);
  require(CompareFileTime(&before.ftLastWriteTime, &after.ftLastWriteTime) == 0 &&
              before.nFileSizeLow == after.nFileSizeLow,
          "cannot read '{}': another program is writing it", path.string());
  return {{memory.get(), filled}, memory};
}

void MappedFiles::add(std::span<const std::byte> /*bytes*/) {}
void MappedFiles::requireUnchanged() const {}

void dropPages(const Bytes& bytes) {
  MEMORY_BASIC_INFORMATION region{};
  if (VirtualQuery(bytes.span.data(), &region, sizeof region) == 0 || region.Type != MEM_MAPPED) {
    return;
  }
  // On pages that are not locked, it only takes them out of the working set.
  VirtualUnlock(const_cast<std::byte*>(bytes.span.data()), bytes.span.size());
}

FileWriter::FileWriter(const fs::path& path) : path_(path) {
  if (absolutePath(path).native().starts_with(LR"(\\.\)")) {  // a pipe, or a device such as NUL
    descriptor_ = descriptorOf(win32::open(path, GENERIC_WRITE), path);
    return;
  }
  std::vector<std::byte> permissions = permissionsOf(path);
  temporary_ = temporaryIn(path.parent_path());
  descriptor_ = descriptorOf(win32::open(temporary_, GENERIC_WRITE, 0, CREATE_NEW, 0,
                                         permissions.empty() ? nullptr : permissions.data()),
                             path);
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) _close(descriptor_);
  if (!temporary_.empty()) DeleteFileW(temporary_.c_str());
}

void FileWriter::write(std::span<const std::byte> bytes) {
  if (!writeAll(descriptor_, bytes)) failOn("write", path_);
}

void FileWriter::commit() {
  if (temporary_.empty()) return;
  if (!FlushFileBuffers(handleOf(descriptor_)) || _close(std::exchange(descriptor_, -1)) != 0) {
    failOn("write", path_);
  }
  if (!win32::patiently([&] {
        return renameOverReaders(temporary_, path_) ||
               MoveFileExW(temporary_.c_str(), path_.c_str(),
                           MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
      })) {
    // It may be all that a long job has made, so it stays.
    const std::string cause = win32::describe();
    fail("cannot replace '{}', which may be read-only or in use: {}; the new file is '{}'",
         path_.string(), cause, std::exchange(temporary_, {}).string());
  }
  temporary_.clear();
}

system::ScratchFile::ScratchFile() {
  const fs::path path = temporaryIn(scratchFolder());
  win32::Handle file = win32::open(path, GENERIC_READ | GENERIC_WRITE, 0, CREATE_NEW,
                                   FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE);
  if (!file) failOnScratch();
  descriptor_ = descriptorOf(std::move(file), path);
}

system::ScratchFile::~ScratchFile() { _close(descriptor_); }

void system::ScratchFile::write(std::span<const std::byte> bytes) {
  if (!writeAll(descriptor_, bytes)) failOnScratch();
  size_ += bytes.size();
}

Bytes system::ScratchFile::contents() const {
  // The file goes with its last handle, and cannot go while it is mapped.
  HANDLE copy = nullptr, self = GetCurrentProcess();
  if (!DuplicateHandle(self, handleOf(descriptor_), self, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS)) {
    failOnScratch();
  }
  return viewOf(win32::own(copy), scratchFolder());
}

}  // namespace regrad
