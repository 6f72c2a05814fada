#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "builder.hpp"
#include "regrad/error.hpp"
#include "regrad/extensions.hpp"

namespace regrad::python {
namespace {

using Expressions = std::vector<Expression>;
using Optionals = std::vector<std::optional<Expression>>;

/// A copy of an array in the form that BorrowedFeed takes.
Tensor tensorOf(nb::handle lent) {
  nb::dict feed;
  feed["the array"] = lent;
  return Tensor::copy_of(BorrowedFeed(feed).feed().begin()->second);
}

/// A tensor comes in a tuple of its own.
OpAttributes attributesOf(const nb::dict& given) {
  using Plain = std::variant<int64_t, double, std::string, std::vector<int64_t>,
                             std::vector<double>, std::vector<std::string>, Builder>;
  OpAttributes attributes;
  for (const auto [key, value] : given) {
    OpAttribute& attribute = attributes[nb::cast<std::string>(key)];
    if (nb::isinstance<nb::tuple>(value)) {
      attribute = tensorOf(value[0]);
    } else if (nb::isinstance<nb::bytes>(value)) {
      const auto bytes = nb::borrow<nb::bytes>(value);
      const auto* start = static_cast<const std::byte*>(bytes.data());
      attribute = std::vector<std::byte>(start, start + bytes.size());
    } else {
      std::visit([&](const auto& plain) { attribute = plain; }, nb::cast<Plain>(value));
    }
  }
  return attributes;
}

nb::dict toDict(const OpAttributes& attributes) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, Tensor>) {
      return toArray(Tensor::copy_of(value));
    } else if constexpr (std::is_same_v<T, std::vector<std::byte>>) {
      return nb::bytes(value.data(), value.size());
    } else {
      return nb::cast(value);
    }
  };
  nb::dict dict;
  for (const auto& [name, value] : attributes) dict[nb::cast(name)] = std::visit(convert, value);
  return dict;
}

Optionals toOptionals(const Expressions& expressions) {
  Optionals list;
  for (const Expression& each : expressions)
    list.push_back(each ? std::optional(each) : std::nullopt);
  return list;
}

Expressions expressionsOf(const nb::object& list) {
  Expressions expressions;
  for (const auto& each : nb::cast<Optionals>(list))
    expressions.push_back(each.value_or(Expression()));
  return expressions;
}

/// A Python function that any thread may copy and drop, also after the interpreter has ended.
std::shared_ptr<const nb::object> hold(nb::object function) {
  return {new nb::object(std::move(function)), [](const nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

OpDefinition definitionOf(const nb::object& function) {
  if (function.is_none()) return {};
  return [held = hold(function)](Builder& builder, const OpCall& call) {
    const nb::gil_scoped_acquire gil;
    return expressionsOf(
        (*held)(Builder(builder), toOptionals(call.inputs), toDict(call.attributes)));
  };
}

OpKernel kernelOf(const nb::object& function) {
  return
      [held = hold(function)](const std::vector<Tensor>& inputs, const OpAttributes& attributes) {
        const nb::gil_scoped_acquire gil;
        nb::list arrays;
        for (const Tensor& input : inputs) arrays.append(toArray(Tensor::copy_of(input)));
        std::vector<Tensor> results;
        for (const nb::handle result : (*held)(arrays, toDict(attributes))) {
          results.push_back(tensorOf(result));
        }
        return results;
      };
}

GradientRule gradientOf(const nb::object& function) {
  return [held = hold(function)](Builder& builder, const OpCall& call, const Expressions& g) {
    const nb::gil_scoped_acquire gil;
    return expressionsOf((*held)(Builder(builder), toOptionals(call.inputs),
                                 toDict(call.attributes), toOptionals(call.outputs),
                                 toOptionals(g)));
  };
}

PatternRule patternOf(const nb::object& function) {
  return [held = hold(function)](Builder& builder, const Expression& root) {
    const nb::gil_scoped_acquire gil;
    return expressionsOf((*held)(Builder(builder), Expression(root))).at(0);
  };
}

void bindExtensions(nb::module_& module) {
  module.def("register_op", [](const std::string& op, const nb::object& definition) {
    register_op(op, definitionOf(definition));
  });
  module.def(
      "register_kernel",
      [](const std::string& op, const nb::object& kernel, const nb::object& like) {
        register_kernel(op, kernelOf(kernel), definitionOf(like));
      },
      nb::arg("op"), nb::arg("kernel"), nb::arg("like").none());
  module.def("register_gradient", [](const std::string& op, const nb::object& rule) {
    register_gradient(op, gradientOf(rule));
  });
  module.def("register_pattern", [](const std::string& name, const std::string& root,
                                    const nb::object& rule, const std::string& summary) {
    register_pattern(name, root, patternOf(rule), summary);
  });
  module.def("unregister", &unregister);
}

}  // namespace

DType dtypeNamed(const std::string& name) {
  for (int code = 1; code <= static_cast<int>(DType::float6_e3m2fn); ++code) {
    if (dtype_name(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  throw Error("'" + name + "' is no element type");
}

void bindBuilder(nb::module_& module) {
  nb::class_<Expression>(module, "Expression")
      .def("info", &Expression::info)
      .def("builder", &Expression::builder)
      .def("primitive", &Expression::primitive)
      .def("operands", &Expression::operands)
      .def("number", &Expression::number)
      .def("same_as", &Expression::same_as);
  nb::class_<OpInput>(module, "OpInput").def(nb::init<>()).def(nb::init<Expression>());
  module.def("constant_input",
             [](nb::handle lent, bool adapts) { return OpInput(tensorOf(lent), adapts); });
  module.def("apply_op", &apply_op);

  nb::class_<Builder>(module, "Builder")
      .def(nb::init<std::optional<int64_t>>(), nb::arg("opset").none())
      .def(nb::init<const Model&, std::optional<int64_t>>(), nb::arg("model"),
           nb::arg("opset").none())
      .def("input",
           [](Builder& builder, const std::string& name, const std::string& dtype,
              const std::vector<Axis>& shape) {
             return builder.input(name, dtypeNamed(dtype), shape);
           })
      .def("weight", [](Builder& builder, const std::string& name,
                        nb::handle lent) { return builder.weight(name, tensorOf(lent)); })
      .def("constant",
           [](Builder& builder, nb::handle lent) { return builder.constant(tensorOf(lent)); })
      .def("find", &Builder::operator[])
      .def(
          "node",
          [](Builder& builder, const std::string& op, const std::vector<OpInput>& inputs,
             const nb::dict& attributes, std::optional<int> outputs) {
            return builder.node(op, inputs, attributesOf(attributes), outputs);
          },
          nb::arg("op"), nb::arg("inputs"), nb::arg("attributes"), nb::arg("outputs").none())
      .def("call", [](Builder& builder, const Model& model,
                      const std::map<std::string, Expression>& inputs, const std::string& name,
                      bool train) { return builder.call(model, inputs, {name, train}); })
      .def("grad", &Builder::grad)
      .def("subgraph", &Builder::subgraph)
      .def("output", &Builder::output)
      .def("build", &Builder::build);
  bindExtensions(module);
}

}  // namespace regrad::python
