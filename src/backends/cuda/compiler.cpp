#include "backends/cuda/compiler.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "backends/cuda/api.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/thread_pool.hpp"

namespace regrad::backends::cuda {
namespace {

namespace fs = std::filesystem;

struct DeviceFile {
  const char* name;
  const char* text;
};

constexpr auto kDeviceFiles = std::to_array<DeviceFile>({
#include "cuda_device_files.inc"
});

constexpr size_t kDigestBytes = 32;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cacheFolder() {
  if (std::string chosen = variable("REGRAD_CUDA_CACHE"); !chosen.empty()) return chosen;
  if (const std::string xdg = variable("XDG_CACHE_HOME"); !xdg.empty()) return xdg + "/regrad/cuda";
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/regrad/cuda";
}

std::string textOf(Handle program, const Entry<Handle, size_t*>& measure,
                   const Entry<Handle, char*>& read) {
  size_t bytes = 0;
  measure(program, &bytes);
  std::string text(bytes, '\0');
  read(program, text.data());
  return text;
}

}  // namespace

std::string digestOf(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

DiskCache::DiskCache() : folder_(cacheFolder()) {
  if (const std::string text = variable("REGRAD_CUDA_CACHE_BYTES"); !text.empty()) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, bound_);
    require(stop == end && error == std::errc(),
            "REGRAD_CUDA_CACHE_BYTES must be a number of bytes, not '{}'", text);
  }
  if (bound_ == 0) folder_.clear();
}

// A file ends in the digest of its image: the driver would crash on a damaged one.
std::optional<std::string> DiskCache::find(const std::string& key) const {
  std::error_code ignored;
  if (folder_.empty() || !fs::exists(pathOf(key), ignored)) return std::nullopt;
  try {
    const Bytes file = readFile(pathOf(key));
    const std::string_view all(reinterpret_cast<const char*>(file.span.data()), file.span.size());
    const std::string_view image = all.substr(0, all.size() - std::min(all.size(), kDigestBytes));
    if (all.substr(image.size()) != digestOf(image)) return std::nullopt;
    fs::last_write_time(pathOf(key), fs::file_time_type::clock::now(), ignored);
    return std::string(image);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::add(const std::string& key, const std::string& image) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  try {
    const std::string all = image + digestOf(image);
    FileWriter writer(pathOf(key));
    writer.write(std::as_bytes(std::span(all)));
    writer.commit();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next process compiles it again
  }
}

void DiskCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, gone)) {
    const fs::path& path = entry.path();
    if (path.extension() != ".kernel" || path.stem().string().size() != kDigestBytes) continue;
    const uintmax_t bytes = entry.file_size(gone);
    if (!gone) files.emplace_back(entry.last_write_time(gone), bytes, path);
  }
  std::ranges::sort(files, std::greater());
  for (uintmax_t total = 0; const auto& [time, bytes, path] : files) {
    total += bytes;
    if (total > bound_) fs::remove(path, gone);
  }
}

Compiler::Compiler(int capability) {
  const Nvrtc& nvrtc = Nvrtc::get();
  int major = 0, minor = 0, count = 0;
  nvrtc.version(&major, &minor);
  nvrtc.targetCount(&count);
  std::vector<int> targets(count);
  nvrtc.targets(targets.data());
  std::erase_if(targets, [&](int target) { return target > capability; });
  require(!targets.empty(), "NVRTC {}.{} does not compile for a GPU of compute capability {}.{}",
          major, minor, capability / 10, capability % 10);
  // For a GPU that is newer than NVRTC, the driver finishes the compilation.
  const int target = std::ranges::max(targets);
  isBinary_ = target == capability;
  // Only the multiply-adds that the code spells out are fused, so an expression has the same bits
  // in each kernel that repeats it.
  options_ = {fmt::format("--gpu-architecture={}_{}", isBinary_ ? "sm" : "compute", target),
              "--std=c++17", "--device-as-default-execution-space", "--fmad=false"};

  identity_ = fmt::format("{}.{}", major, minor);
  for (const std::string& option : options_) identity_ += option;
  for (const DeviceFile& file : kDeviceFiles) identity_ += digestOf(file.text);
}

std::string Compiler::run(const std::string& source) const {
  const Nvrtc& nvrtc = Nvrtc::get();
  std::array<const char*, kDeviceFiles.size()> names{}, texts{};
  std::ranges::transform(kDeviceFiles, names.begin(), &DeviceFile::name);
  std::ranges::transform(kDeviceFiles, texts.begin(), &DeviceFile::text);
  Handle program = nullptr;
  nvrtc.create(&program, source.c_str(), "kernel.cu", names.size(), texts.data(), names.data());
  const Owned owner(program, [&](Handle done) { nvrtc.destroy.status(&done); });

  std::vector<const char*> options(options_.size());
  std::ranges::transform(options_, options.begin(), &std::string::c_str);
  if (nvrtc.compile.status(program, std::ssize(options), options.data()) != 0) {
    fail("NVRTC cannot compile a kernel: {}\n{}", textOf(program, nvrtc.logSize, nvrtc.log).c_str(),
         source);
  }
  return isBinary_ ? textOf(program, nvrtc.binarySize, nvrtc.binary)
                   : textOf(program, nvrtc.assemblySize, nvrtc.assembly);
}

std::vector<std::string> Compiler::compile(const std::vector<std::string_view>& sources,
                                           int threads) const {
  std::vector<std::string> images(sources.size());
  std::vector<std::exception_ptr> failures(sources.size());
  std::atomic<bool> added = false;
  ThreadPool(std::clamp<int>(sources.size(), 1, threads)).run(sources.size(), [&](int64_t i, int) {
    try {
      const std::string source(sources[i]);
      const std::string key = digestOf(identity_ + source);
      std::optional<std::string> image = cache_.find(key);
      if (!image) {
        cache_.add(key, image.emplace(run(source)));
        added = true;
      }
      images[i] = std::move(*image);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  if (added) cache_.trim();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return images;
}

}  // namespace regrad::backends::cuda
