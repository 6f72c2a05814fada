#pragma once

#include "binding.hpp"
#include "regrad/error.hpp"
#include "regrad/text.hpp"

namespace regrad::python {

/// Calls into the package, under the GIL. Its `regrad.Error` becomes an Error, to which the library
/// can add what it knows.
template <class Call>
auto callingPython(const Call& call) {
  const nb::gil_scoped_acquire acquire;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("regrad._errors").attr("Error"))) throw;
    throw Error(nb::cast<std::string>(nb::str(error.value())));
  }
}

/// For `TextOptions::open_tokenizer`.
std::shared_ptr<Tokenizer> openTokenizer(const std::filesystem::path& folder, bool raw);

void bindSources(nb::module_& module);

}  // namespace regrad::python
