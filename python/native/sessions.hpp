#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "regrad/model.hpp"
#include "regrad/patterns.hpp"

namespace regrad::python {

using Names = std::vector<std::string>;

void bindForwardPass(nb::module_& module);
void bindGenerating(nb::module_& module);
void bindLosses(nb::module_& module);
void bindOptimizers(nb::module_& module);
void bindTraining(nb::module_& module);
void bindPredicting(nb::module_& module);

/// Binds a method from a feed to results.
template <class Session, Tensors (Session::*method)(const Feed&)>
nb::dict feedTo(Session& session, const nb::dict& arrays) {
  const BorrowedFeed borrowed(arrays);
  return toArrays(withoutGil([&] { return (session.*method)(borrowed.feed()); }));
}

template <class Session, void (Session::*method)(const Feed&)>
void takeFeed(Session& session, const nb::dict& arrays) {
  const BorrowedFeed borrowed(arrays);
  withoutGil([&] { (session.*method)(borrowed.feed()); });
}

/// The class of either session, with the methods that they share.
template <class Session, class Options>
nb::class_<Session> sessionClass(nb::module_& module, const char* name) {
  return nb::class_<Session>(module, name)
      .def(nb::init<const Model&, const Options&>(), WithoutGil())
      .def("run", &feedTo<Session, &Session::run>)
      .def("set_weights", &takeFeed<Session, &Session::set_weights>)
      .def("get_inputs", &Session::get_inputs, WithoutGil())
      .def("get_outputs", &Session::get_outputs, WithoutGil())
      .def("report", &Session::report, WithoutGil())
      .def("take_warnings", &Session::take_warnings, WithoutGil());
}

}  // namespace regrad::python
