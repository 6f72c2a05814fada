#pragma once

#include <filesystem>
#include <string>

// What the system's loader knows, beside opening a library, which is in system.hpp.

namespace regrad::system {

/// What this system calls the library that Linux calls `name`, such as "libpng16.so.16".
std::string libraryFile(const std::string& name);
/// The library of that name if the process has loaded it, from wherever; else null.
void* loadedLibrary(const char* name);
/// Why this thread last failed to open a library.
std::string loaderError();
/// The library or program that holds `address`; empty where that is not known.
std::filesystem::path fileOfCode(const void* address);
std::filesystem::path fileOfProgram();

}  // namespace regrad::system
