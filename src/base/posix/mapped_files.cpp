#include "base/mapped_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/posix/variants.hpp"

namespace regrad {
namespace {

/// Where one file is mapped. A signal handler reads the list of these, so it takes no lock, and a
/// region is used again but never freed.
struct Region {
  std::atomic<const MappedFile*> file = nullptr;  ///< null while the region is free
  std::atomic<const std::byte*> begin = nullptr;  ///< set after `size`, and cleared first
  std::atomic<size_t> size = 0;
  std::atomic<bool> hasChanged = false;
  Region* next = nullptr;
};

// A signal handler can reach nothing but globals.
std::atomic<Region*> regions = nullptr;
struct sigaction earlierAction;

Region& takeRegion(const MappedFile* file) {
  for (Region* region = regions; region != nullptr; region = region->next) {
    const MappedFile* none = nullptr;
    if (region->file.compare_exchange_strong(none, file)) return *region;
  }
  auto* region = new Region{.file = file, .next = regions};
  while (!regions.compare_exchange_weak(region->next, region)) {
  }
  return *region;
}

Region* regionAt(const void* address) {
  for (Region* region = regions; region != nullptr; region = region->next) {
    const std::byte* begin = region->begin;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
    if (begin != nullptr && offset < region->size && begin == region->begin) return region;
  }
  return nullptr;
}

/// A read past the end of a file that was cut short raises SIGBUS. With zeros in the file's place
/// the reader comes to its end, and then learns of the change.
void onBusError(int signal, siginfo_t* info, void* context) {
  // macOS gives the second code for all.
  const bool isFault = info->si_code == BUS_ADRERR || info->si_code == BUS_ADRALN;
  if (Region* region = isFault ? regionAt(info->si_addr) : nullptr) {
    region->hasChanged = true;
    if (mmap(const_cast<std::byte*>(region->begin.load()), region->size, PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
      return;
    }
  }
  if ((earlierAction.sa_flags & SA_SIGINFO) != 0) {
    return earlierAction.sa_sigaction(signal, info, context);
  }
  sigaction(signal, &earlierAction, nullptr);
  raise(signal);
}

void catchBusErrors() {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action{};
    action.sa_sigaction = onBusError;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &action, &earlierAction);
  }();
}

int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

}  // namespace

class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  MappedFile(int descriptor, std::filesystem::path path)
      : path_(std::move(path)), descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 3)) {
    void* address = descriptor_ >= 0 && fstat(descriptor_, &opened_) == 0
                        ? mmap(nullptr, opened_.st_size, PROT_READ, MAP_PRIVATE, descriptor_, 0)
                        : MAP_FAILED;
    if (address == MAP_FAILED) {
      const std::string cause = std::generic_category().message(errno);
      if (descriptor_ >= 0) close(descriptor_);
      fail("cannot map '{}': {}", path_.string(), cause);
    }
    sample_ = sample();
    sampledAt_ = nanoseconds(system::changedAt(opened_));
    catchBusErrors();
    region_ = &takeRegion(this);
    region_->hasChanged = false;
    region_->size = opened_.st_size;
    region_->begin = static_cast<const std::byte*>(address);
  }

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  ~MappedFile() {
    munmap(const_cast<std::byte*>(region_->begin.exchange(nullptr)), region_->size);
    region_->file = nullptr;
    close(descriptor_);
  }

  std::span<const std::byte> bytes() const { return {region_->begin.load(), region_->size}; }

  void requireUnchanged() const {
    if (!region_->hasChanged && isAsOpened()) return;
    region_->hasChanged = true;
    fail(
        "'{}' has changed since it was opened, and its old contents are gone; open it again, and "
        "replace a file that is in use only by renaming another to it",
        path_.string());
  }

 private:
  // A write moves the time of modification before it moves a byte. That time can be set back, as by
  // `cp -p`. The time of the last change cannot, but a rename or a new link moves it too, so where
  // it alone has moved the contents decide.
  bool isAsOpened() const {
    struct stat now{};
    if (fstat(descriptor_, &now) != 0 || now.st_size != opened_.st_size ||
        nanoseconds(system::modifiedAt(now)) != nanoseconds(system::modifiedAt(opened_))) {
      return false;
    }
    if (nanoseconds(system::changedAt(now)) != sampledAt_ && sample() != sample_) return false;
    sampledAt_ = nanoseconds(system::changedAt(now));
    return true;
  }

  /// A hash of pieces from the file's start to its end.
  uint64_t sample() const {
    constexpr off_t kGaps = 63, kPiece = 4096;
    Digest digest;
    for (off_t i = 0; i <= kGaps; ++i) {
      std::array<std::byte, kPiece> piece{};
      const off_t offset = (opened_.st_size - kPiece) * i / kGaps;
      digest.number(pread(descriptor_, piece.data(), kPiece, offset)).bytes(piece);
    }
    return digest.value();
  }

  std::filesystem::path path_;
  int descriptor_;
  struct stat opened_{};
  uint64_t sample_ = 0;
  mutable std::atomic<int64_t> sampledAt_ = 0;
  Region* region_ = nullptr;
};

Bytes mapFile(int descriptor, const std::filesystem::path& path) {
  const auto file = std::make_shared<MappedFile>(descriptor, path);
  return {file->bytes(), file};
}

void dropPages(const Bytes& bytes) {
  if (bytes.span.empty() || regionAt(bytes.span.data()) == nullptr) return;
  const size_t intoPage = reinterpret_cast<uintptr_t>(bytes.span.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.span.data()) - intoPage, bytes.span.size() + intoPage,
          MADV_DONTNEED);
}

void MappedFiles::add(std::span<const std::byte> bytes) {
  const Region* region = bytes.empty() ? nullptr : regionAt(bytes.data());
  if (region == nullptr) return;
  const MappedFile* file = region->file;
  if (std::ranges::none_of(files_, [&](const auto& known) { return known.get() == file; })) {
    files_.push_back(file->shared_from_this());
  }
}

void MappedFiles::requireUnchanged() const {
  for (const auto& file : files_) file->requireUnchanged();
}

}  // namespace regrad
