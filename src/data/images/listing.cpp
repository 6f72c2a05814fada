#include "data/images/listing.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>

#include "base/mapped_files.hpp"
#include "base/paths.hpp"
#include "base/thread_pool.hpp"
#include "data/files.hpp"
#include "data/sources.hpp"
#include "data/text.hpp"

namespace regrad::data {

namespace fs = std::filesystem;

namespace {

std::vector<fs::directory_entry> entriesOf(const fs::path& folder, int depth) {
  constexpr int kDeepest = 16;
  require(depth < kDeepest, "'{}' lies too deep; do its links form a loop?", folder.string());
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); it != fs::directory_iterator();
       it.increment(error)) {
    const std::string name = it->path().filename().string();
    const bool is_clutter = name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db";
    if (!is_clutter) entries.push_back(*it);
  }
  require(!error, "cannot list '{}': {}", folder.string(), error.message());
  std::ranges::sort(entries, {}, &fs::directory_entry::path);
  return entries;
}

bool isFolder(const fs::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_directory(ignored);
}

/// Of a file that is not named as one of our formats.
bool isUnsupportedImage(const fs::directory_entry& file) {
  constexpr std::string_view kEndings[] = {
      ".gif", ".heic", ".heif", ".avif", ".jxl", ".jxr", ".jpx", ".dcm", ".dicom", ".nii",
      ".exr", ".hdr",  ".tga",  ".pcx",  ".psd", ".qoi", ".pam", ".pfm", ".fits",  ".dng",
      ".cr2", ".cr3",  ".nef",  ".arw",  ".orf", ".raf", ".rw2", ".svs"};
  if (std::ranges::count(kEndings, folded(file.path().extension().string())) > 0) return true;
  std::error_code ignored;
  if (!file.is_regular_file(ignored)) return false;
  std::array<char, 32> start{};
  std::ifstream(file.path(), std::ios::binary).read(start.data(), start.size());
  // Plain text may begin as Netpbm's files do.
  return start[0] != 'P' && isImage(std::as_bytes(std::span(start)));
}

bool isOrHoldsImage(const fs::directory_entry& entry, int depth) {
  if (!isFolder(entry)) return isNamedAsImage(entry) || isUnsupportedImage(entry);
  return std::ranges::any_of(entriesOf(entry, depth), [&](const fs::directory_entry& inner) {
    return isOrHoldsImage(inner, depth + 1);
  });
}

}  // namespace

bool isNamedAsImage(const fs::path& path) {
  constexpr std::string_view kEndings[] = {".jpg",  ".jpeg", ".jfif", ".png", ".bmp",
                                           ".webp", ".tif",  ".tiff", ".jp2", ".j2k",
                                           ".pbm",  ".pgm",  ".ppm",  ".pnm"};
  return std::ranges::count(kEndings, folded(path.extension().string())) > 0;
}

Entries::Entries(const fs::path& folder) {
  for (const fs::directory_entry& entry : entriesOf(folder, 0)) {
    (isFolder(entry) && isOrHoldsImage(entry, 0) ? folders : others).push_back(entry.path());
    hasImages = hasImages || (!isFolder(entry) && isNamedAsImage(entry));
  }
}

void Listing::add(const fs::path& folder, int depth) {
  for (const fs::directory_entry& entry : entriesOf(folder, depth)) {
    if (isFolder(entry)) {
      leavesOut != nullptr&& leavesOut(entry) ? skipped.push_back(entry.path().string())
                                              : add(entry, depth + 1);
    } else if (isNamedAsImage(entry)) {
      images.push_back(entry.path());
    } else {
      skipped.push_back(entry.path().string());
      if (isUnsupportedImage(entry)) unsupported.push_back(entry.path().string());
    }
  }
}

Image readImage(const fs::path& path) {
  const Bytes file = readFile(path);
  return MappedFiles(file.span).guard(
      [&] { return concerning("cannot read ", path, [&] { return decodeImage(file.span); }); });
}

void forEachFile(int64_t count, std::optional<int> threads, FunctionRef<void(int64_t)> work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<int64_t> failed = count;  // nothing after a failure needs doing
  ThreadPool pool(static_cast<int>(
      std::min<int64_t>(threads ? *threads : availableCores(), std::max<int64_t>(count, 1))));
  pool.run(count, [&](int64_t i, int) {
    try {
      if (i < failed) work(i);
    } catch (...) {
      errors[i] = std::current_exception();
      failed = i;
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

bool holdsImage(const fs::path& folder, const fs::path& file) {
  std::error_code ignored;
  // A folder may hold millions, so it is listed only for a file that may be among them.
  if (!isNamedAsImage(file) && !isNamedAsImage(resolved(file)) &&
      fs::hard_link_count(file, ignored) == 1) {
    return false;
  }
  Listing listing;
  for (const fs::path& inner : Entries(folder).folders) listing.add(inner);
  for (const fs::path& other : Entries(folder).others) {
    if (isNamedAsImage(other)) listing.images.push_back(other);
  }
  return std::ranges::any_of(
      listing.images, [&](const fs::path& image) { return fs::equivalent(image, file, ignored); });
}

}  // namespace regrad::data
