#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/function_ref.hpp"
#include "regrad/model.hpp"
#include "regrad/regrad.h"

// What each function of regrad.h does to its arguments, results and failures.

struct regrad_model : regrad::Model {};

namespace regrad::c_api {

/// Runs `body`, and returns what it throws.
regrad_error* guarded(FunctionRef<void()> body) noexcept;

/// `pointer`, which the caller may not leave NULL.
template <class T>
T* given(T* pointer, const char* name) {
  require(pointer != nullptr, "the argument '{}' is NULL", name);
  return pointer;
}

template <class T>
std::span<const T> listOf(const T* items, size_t count, const char* name) {
  return {count == 0 ? nullptr : given(items, name), count};
}

/// Sets `*result` to what `make` returns, or to NULL where that throws.
template <class T, class Make>
regrad_error* produce(T** result, const char* name, Make make) noexcept {
  return guarded([&] {
    *given(result, name) = nullptr;
    *result = make();
  });
}

/// A copy for the caller to pass to regrad_free.
void* handOut(std::span<const std::byte> bytes);
/// The same for lines of text; NULL for none.
char* handOut(const std::vector<std::string>& lines);

}  // namespace regrad::c_api
