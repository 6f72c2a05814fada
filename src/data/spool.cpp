#include "data/spool.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace regrad::data {
namespace {

constexpr size_t kMostInMemory = size_t{64} << 20;

/// /var/tmp, since /tmp is often memory itself.
std::string folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

void check(bool done) {
  if (done) return;
  const std::string reason = std::generic_category().message(errno);
  fail("cannot unpack it in '{}': {}; TMPDIR chooses another folder", folder(), reason);
}

}  // namespace

void Spool::append(ByteSpan bytes) {
  if (buffer_.size() + bytes.size() > kMostInMemory) spill();
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void Spool::spill() {
  if (!file_) {
    std::string path = folder() + "/regrad-XXXXXX";
    const int descriptor = mkostemp(path.data(), O_CLOEXEC);
    check(descriptor >= 0);
    unlink(path.c_str());
    std::FILE* file = fdopen(descriptor, "w+");
    check(file != nullptr);
    file_.reset(file, std::fclose);
  }
  check(std::fwrite(buffer_.data(), 1, buffer_.size(), file_.get()) == buffer_.size());
  spilled_ += buffer_.size();
  buffer_.clear();
}

Bytes Spool::finish() {
  if (!file_) {
    const auto kept = std::make_shared<std::vector<std::byte>>(std::move(buffer_));
    return {*kept, kept};
  }
  spill();
  check(std::fflush(file_.get()) == 0);
  void* address = mmap(nullptr, spilled_, PROT_READ, MAP_PRIVATE, fileno(file_.get()), 0);
  check(address != MAP_FAILED);
  return {{static_cast<const std::byte*>(address), spilled_},
          std::shared_ptr<void>(address, [size = spilled_](void* at) { munmap(at, size); })};
}

}  // namespace regrad::data
