#include "base/loader.hpp"

#include <dlfcn.h>

namespace regrad::system {
namespace {

std::filesystem::path resolved(const char* path) {
  std::error_code unknown;
  return std::filesystem::canonical(path, unknown);
}

}  // namespace

void* loadedLibrary(const char* name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD); }

std::string loaderError() {
  const char* text = dlerror();
  return text != nullptr ? text : "unknown";
}

std::filesystem::path fileOfCode(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? resolved(info.dli_fname) : std::filesystem::path();
}

}  // namespace regrad::system
