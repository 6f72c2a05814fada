#include "c_api/boundary.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "regrad/regrad.hpp"

struct regrad_error {
  std::string message;
};

namespace regrad::c_api {
namespace {

/// The one error that takes no memory to report: its text fits inside the string.
regrad_error* outOfMemory() {
  static regrad_error error{"out of memory"};
  return &error;
}

regrad_error* newError(const char* message) noexcept {
  try {
    return new regrad_error{message};
  } catch (const std::bad_alloc&) {
    return outOfMemory();
  }
}

}  // namespace

regrad_error* guarded(FunctionRef<void()> body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return outOfMemory();
  } catch (const std::exception& error) {
    return newError(error.what());
  } catch (...) {
    return newError("a callback threw an exception of an unknown type");
  }
}

void* handOut(std::span<const std::byte> bytes) {
  auto* copy = static_cast<std::byte*>(std::malloc(std::max<size_t>(bytes.size(), 1)));
  if (copy == nullptr) throw std::bad_alloc();
  std::ranges::copy(bytes, copy);
  return copy;
}

char* handOut(const std::vector<std::string>& lines) {
  if (lines.empty()) return nullptr;
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return static_cast<char*>(handOut(std::as_bytes(std::span(text.c_str(), text.size() + 1))));
}

}  // namespace regrad::c_api

const char* regrad_version() {
  static const std::string text(regrad::version());
  return text.c_str();
}

void regrad_free(void* memory) { std::free(memory); }

const char* regrad_error_message(const regrad_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void regrad_error_free(regrad_error* error) {
  if (error != regrad::c_api::outOfMemory()) delete error;
}
