#include <cstring>
#include <new>

#include "binding.hpp"
#include "data.hpp"
#include "regrad/regrad.hpp"
#include "text.hpp"

namespace regrad::python {
namespace {

void raiseError(const char* message) {
  const auto length = static_cast<Py_ssize_t>(std::strlen(message));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, length, "backslashreplace"));
  const nb::object type = nb::module_::import_("regrad._errors").attr("Error");
  PyErr_SetObject(type.ptr(), text.ptr());
}

/// What a Python callback raises does not come here: nanobind passes it on unchanged.
void translate(const std::exception_ptr& failure, void*) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::bad_alloc&) {
    raiseError("out of memory");
  } catch (const std::exception& error) {
    raiseError(error.what());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  // A session that a daemon thread holds at exit is no fault of the user's.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = std::string(version());
  bindModels(module);
  bindData(module);
  bindSessions(module);
  bindSources(module);
  bindCommand(module);
}

}  // namespace regrad::python
