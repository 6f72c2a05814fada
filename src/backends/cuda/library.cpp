#include "backends/cuda/library.hpp"

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "base/loader.hpp"
#include "base/system.hpp"

namespace regrad::backends::cuda {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

Folders contentsOf(const fs::path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), fs::directory_iterator()};
}

Folders chosenFolders() {
  const char* list = std::getenv("REGRAD_CUDA_PATH");
  std::istringstream stream(list != nullptr ? list : "");
  Folders folders;
  for (std::string folder; std::getline(stream, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

/// pip puts them in site-packages/nvidia/*/lib. This code is then in site-packages/regrad, or in a
/// program in the environment's bin.
Folders packageFolders() {
  const auto above = [](const fs::path& file) { return file.parent_path().parent_path(); };
  Folders sites;
  if (const fs::path site = above(system::fileOfCode(reinterpret_cast<void*>(&packageFolders)));
      !site.empty()) {
    sites = {site, site.parent_path()};
  }
  const fs::path prefix = above(system::fileOfProgram());
  for (const fs::path& python : contentsOf(prefix / "lib")) {
    if (python.filename().string().starts_with("python")) sites.push_back(python / "site-packages");
  }
  Folders folders;
  for (const fs::path& site : sites) {
    for (const fs::path& package : contentsOf(site / "nvidia")) folders.push_back(package / "lib");
  }
  return folders;
}

void* openFrom(const Folders& folders, const std::string& file) {
  for (const fs::path& folder : folders) {
    std::error_code unreadable;
    if (!fs::exists(folder / file, unreadable)) continue;
    if (void* handle = system::openLibrary((folder / file).string().c_str())) return handle;
    fail("cannot load {}: {}", file, system::loaderError());
  }
  return nullptr;
}

/// A copy that PyTorch has loaded comes early, since two versions of cuDNN would mix their parts.
void* openFirst(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (void* handle = openFrom(chosenFolders(), file)) return handle;
  }
  for (const std::string& file : files) {
    if (void* handle = system::loadedLibrary(file.c_str())) return handle;
  }
  for (const std::string& file : files) {
    void* handle = openFrom(packageFolders(), file);
    if (handle == nullptr) handle = system::openLibrary(file.c_str());
    if (handle == nullptr) handle = openFrom({"/usr/local/cuda/lib64"}, file);
    if (handle != nullptr) return handle;
  }
  return nullptr;
}

}  // namespace

Library::Library(std::string_view title, const std::vector<std::string>& files,
                 std::string_view remedy)
    : title_(title), handle_(openFirst(files)) {
  require(handle_ != nullptr, "the device 'cuda' needs {}, but {} is not found; {}", title,
          files[0], remedy);
}

void* Library::symbol(const char* name) const {
  void* found = system::findSymbol(handle_, name);
  require(found != nullptr, "{} is too old to have {}; update it", title_, name);
  return found;
}

void Library::check(const char* function, int status) const {
  if (status == 0) return;
  const char* text = describe_(status);
  fail("{} failed with status {}: {}", function, status, text != nullptr ? text : "unknown");
}

void Library::describeWith(const char* function) {
  describe_ = reinterpret_cast<const char* (*)(int)>(symbol(function));
}

void Library::openSiblings(const char* function, std::string_view prefix) const {
  for (const fs::path& file : contentsOf(system::fileOfCode(symbol(function)).parent_path())) {
    if (file.filename().string().starts_with(prefix)) system::openLibrary(file.string().c_str());
  }
}

}  // namespace regrad::backends::cuda
