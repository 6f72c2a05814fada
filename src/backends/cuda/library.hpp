#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace regrad::backends::cuda {

/// Any of NVIDIA's opaque objects. An address on the GPU is a `void*` too.
using Handle = void*;
/// A handle that is destroyed with its last copy.
using Owned = std::shared_ptr<void>;

/// One of NVIDIA's shared libraries. It is opened when first needed, and stays open.
class Library {
 public:
  /// Takes the first of `files` that is in the folders of REGRAD_CUDA_PATH, in the process already,
  /// in NVIDIA's PyPI packages or in the system. An error ends with `remedy`.
  Library(std::string_view title, const std::vector<std::string>& files, std::string_view remedy);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  void* symbol(const char* name) const;
  /// Throws unless `status` is 0, which all of the libraries take for success.
  void check(const char* function, int status) const;

 protected:
  /// For the libraries that have a function from a status to its text.
  void describeWith(const char* function);
  /// Opens the files whose names start with `prefix`, beside the one that has `function`.
  void openSiblings(const char* function, std::string_view prefix) const;

  std::function<const char*(int)> describe_;

 private:
  std::string title_;
  void* handle_ = nullptr;
};

/// A function of a library that returns a status.
template <class... Parameters>
class Entry {
 public:
  Entry(const Library& library, const char* name)
      : library_(library),
        name_(name),
        function_(reinterpret_cast<int (*)(Parameters...)>(library.symbol(name))) {}

  /// Throws on failure.
  void operator()(Parameters... arguments) const { library_.check(name_, status(arguments...)); }
  int status(Parameters... arguments) const { return function_(arguments...); }

 private:
  const Library& library_;
  const char* name_;
  int (*function_)(Parameters...);
};

}  // namespace regrad::backends::cuda
