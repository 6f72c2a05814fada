#include "base/loader.hpp"

#include <map>

#include "base/system.hpp"
#include "base/windows/win32.hpp"

namespace regrad::system {
namespace {

std::filesystem::path fileOfModule(HMODULE module) {
  std::wstring name(1 << 15, L'\0');
  name.resize(GetModuleFileNameW(module, name.data(), name.size()));
  return name;
}

}  // namespace

// As MinGW's builds are named. No rule gives these from the names on Linux.
std::string libraryFile(const std::string& name) {
  static const std::map<std::string, std::string> known = {
      {"libjpeg.so.62", "libjpeg-62.dll"}, {"libjpeg.so.8", "libjpeg-8.dll"},
      {"libpng16.so.16", "libpng16.dll"},  {"libwebp.so.7", "libwebp-7.dll"},
      {"libtiff.so.6", "libtiff-6.dll"},   {"libopenjp2.so.7", "libopenjp2-7.dll"}};
  return known.contains(name) ? known.at(name) : name;
}

// Beside Regrad's own library, then beside the program and in the system; never in the current
// folder, which may hold anyone's files.
void* openLibrary(const char* name, bool /*global*/) {
  constexpr DWORD kSearch = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  const std::filesystem::path file = name;
  std::filesystem::path beside = fileOfCode(reinterpret_cast<void*>(&openLibrary)).parent_path();
  const HMODULE found = LoadLibraryExW((beside /= file).make_preferred().c_str(), nullptr,
                                       kSearch | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
  return found != nullptr ? found : LoadLibraryExW(file.c_str(), nullptr, kSearch);
}

void* findSymbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

void* loadedLibrary(const char* name) {
  return GetModuleHandleW(std::filesystem::path(name).c_str());
}

std::string loaderError() { return win32::describe(); }

std::filesystem::path fileOfCode(const void* address) {
  HMODULE module = nullptr;
  const bool isKnown = GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      static_cast<const wchar_t*>(address), &module);
  return isKnown ? fileOfModule(module) : std::filesystem::path();
}

std::filesystem::path fileOfProgram() { return fileOfModule(nullptr); }

}  // namespace regrad::system
