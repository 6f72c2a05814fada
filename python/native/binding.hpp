#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <vector>

#include "regrad/interrupt.hpp"
#include "regrad/tensor.hpp"

// The extension mirrors include/regrad/. Defaults, argument checks and documentation are in the
// Python package, which is its only caller.

namespace regrad::python {

namespace nb = nanobind;

void bindModels(nb::module_& module);
void bindDerivatives(nb::module_& module);
void bindSessions(nb::module_& module);
void bindCommand(nb::module_& module);

/// A feed, with the Python arrays that it points into. Make and destroy it under the GIL.
class BorrowedFeed {
 public:
  /// Each value is a DLPack tensor, or a pair of one and the name of the type that its bits have;
  /// None; or a list: ["strings", strings, shape], ["sequence", values...] or ["map", keys,
  /// values].
  explicit BorrowedFeed(const nb::dict& arrays);

  const Feed& feed() const { return feed_; }

 private:
  TensorView borrow(const std::string& name, nb::handle value);
  TensorView borrowTagged(const std::string& name, const nb::list& parts);

  Feed feed_;
  std::vector<nb::ndarray<nb::ro>> lent_;
  std::vector<Tensor> copies_;
};

/// A writable NumPy array that keeps `tensor` alive.
nb::object toArray(Tensor tensor);
nb::dict toArrays(Tensors tensors);

/// Releases the GIL, and lets Ctrl-C end a long call.
struct Released {
  InterruptScope signals{[] {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }};
  nb::gil_scoped_release release;
};

/// Every call that takes a session's lock goes through here. The thread that holds that lock may
/// be waiting for the GIL, to call a schedule, a callback or the handler of a signal.
template <class Call>
auto withoutGil(Call call) {
  const Released released;
  return call();
}
using WithoutGil = nb::call_guard<Released>;

}  // namespace regrad::python

/// Names in a model, like paths, need not be UTF-8. Other bytes pass both ways as `os.fsdecode`
/// escapes them, where nanobind's own conversion would raise.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    const auto encoded =
        steal<bytes>(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(encoded.c_str(), encoded.size());
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
};
