#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/mapped_files.hpp"
#include "base/memory.hpp"
#include "base/posix/variants.hpp"
#include "base/system.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void failOn(std::string_view action, const fs::path& path, int code = errno) {
  fail("cannot {} '{}': {}", action, path.string(), std::generic_category().message(code));
}

/// False, with errno set, on a failure.
bool writeAll(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

class OpenFile {
 public:
  explicit OpenFile(fs::path path)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) failOn("read", path_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  Bytes contents() const {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) failOn("read", path_);
    if (S_ISDIR(status.st_mode)) failOn("read", path_, EISDIR);
    if (S_ISFIFO(status.st_mode)) return drain();
    const auto size = static_cast<size_t>(status.st_size);
    if (size >= kMapFrom) return mapFile(descriptor_, path_);
    Bytes bytes = copy(size);
    struct stat after{};
    if (fstat(descriptor_, &after) != 0) failOn("read", path_);
    const timespec then = system::modifiedAt(status), now = system::modifiedAt(after);
    require(!S_ISREG(status.st_mode) || (now.tv_sec == then.tv_sec && now.tv_nsec == then.tv_nsec),
            "cannot read '{}': another program is writing it", path_.string());
    return bytes;
  }

 private:
  /// Fills `buffer` unless the file ends first, and returns how much of it was filled.
  size_t fill(std::span<std::byte> buffer) const {
    size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t count = read(descriptor_, buffer.data() + done, buffer.size() - done);
      if (count == 0) break;
      if (count > 0) done += count;
      if (count < 0 && errno != EINTR) failOn("read", path_);
    }
    return done;
  }

  Bytes copy(size_t size) const {
    const std::shared_ptr<std::byte> memory = allocate(size);
    return {{memory.get(), fill({memory.get(), size})}, memory};
  }

  /// A pipe does not know its size.
  Bytes drain() const {
    const auto buffer = std::make_shared<std::vector<std::byte>>();
    size_t done = 0;
    while (done == buffer->size()) {
      buffer->resize(2 * done + 4096);
      done += fill(std::span(*buffer).subspan(done));
    }
    return {{buffer->data(), done}, buffer};
  }

  fs::path path_;
  int descriptor_;
};

fs::path folderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// /var/tmp, since /tmp is often memory itself.
std::string scratchFolder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

[[noreturn]] void failOnScratch(int code = errno) {
  fail("cannot unpack it in '{}': {}; TMPDIR chooses another folder", scratchFolder(),
       std::generic_category().message(code));
}

/// Makes a rename durable. Some file systems cannot, and the file is whole either way.
void syncFolderOf(const fs::path& path) {
  const int descriptor = open(folderOf(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

Bytes readFile(const fs::path& path) { return OpenFile(path).contents(); }

FileWriter::FileWriter(const fs::path& path) : path_(path) {
  struct stat existing{};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    // A rename would replace the pipe or device itself.
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) failOn("write", path);
    return;
  }
  std::random_device random;
  temporary_ = path.parent_path() / fmt::format(".regrad-{:08x}{:08x}.tmp", random(), random());
  descriptor_ = system::openNameless(folderOf(path));
  if (descriptor_ < 0) {
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) failOn("write", path);
  if (exists) fchmod(descriptor_, existing.st_mode & ACCESSPERMS);
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void FileWriter::write(std::span<const std::byte> bytes) {
  if (!writeAll(descriptor_, bytes)) failOn("write", path_);
}

void FileWriter::commit() {
  if (temporary_.empty()) return;
  if (!system::syncFile(descriptor_) || !system::giveName(descriptor_, temporary_) ||
      close(std::exchange(descriptor_, -1)) != 0 ||
      std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    failOn("write", path_);
  }
  temporary_.clear();
  syncFolderOf(path_);
}

system::ScratchFile::ScratchFile() {
  std::string path = scratchFolder() + "/regrad-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) failOnScratch();
  unlink(path.c_str());
}

system::ScratchFile::~ScratchFile() { close(descriptor_); }

void system::ScratchFile::write(std::span<const std::byte> bytes) {
  if (!writeAll(descriptor_, bytes)) failOnScratch();
  size_ += bytes.size();
}

Bytes system::ScratchFile::contents() const {
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (address == MAP_FAILED) failOnScratch();
  return {{static_cast<const std::byte*>(address), size_},
          std::shared_ptr<void>(address, [size = size_](void* start) { munmap(start, size); })};
}

}  // namespace regrad
