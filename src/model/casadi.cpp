#include "base/error.hpp"
#include "base/ints.hpp"
#include "model/saving.hpp"
#include "regrad/builder.hpp"
#include "regrad/derivatives.hpp"

// CasADi takes an ONNX file for a black box. It looks for the derivatives of f.onnx in jac_f.onnx
// beside it, as the outputs "jac_<output>_<input>", and for theirs by the same rule.

namespace regrad {
namespace {

/// CasADi must know every size, and takes a dynamic one for 1.
Model withFixedSizes(const Model& model) {
  const auto requireNumbers = [](const std::string& name, const TensorInfo& info) {
    const bool isReal = info.dtype == DType::float32 || info.dtype == DType::float64;
    require(isReal && info.has_rank && info.kind == TensorView::Kind::tensor,
            "CasADi differentiates every input and output, and '{}' is not a tensor of float32 or "
            "float64 with a known rank; with_outputs drops what is not needed",
            name);
  };
  Builder builder;
  std::map<std::string, Expression> inputs;
  for (TensorInfo& input : model.inputs()) {
    requireNumbers(input.name, input);
    for (Axis& axis : input.shape) {
      if (!std::holds_alternative<int64_t>(axis)) axis = 1;
    }
    inputs[input.name] = builder.input(input.name, input.dtype, input.shape);
  }
  require(!inputs.empty(), "the model has no input for CasADi to differentiate by");
  const std::map<std::string, Expression> outputs = builder.call(model, inputs, {.train = false});
  for (const TensorInfo& output : model.outputs()) {
    requireNumbers(output.name, outputs.at(output.name).info());
    builder.output(output.name, outputs.at(output.name));
  }
  return builder.build();
}

/// The order of axes in which CasADi counts elements: a matrix by columns, and all else by rows.
void appendAxes(Ints& order, const TensorInfo& tensor) {
  const int64_t first = std::ssize(order), rank = std::ssize(tensor.shape);
  for (int64_t axis = 0; axis < rank; ++axis)
    order.push_back(first + (rank == 2 ? 1 - axis : axis));
}

int64_t elementsIn(const TensorInfo& tensor) {
  int64_t count = 1;
  for (const Axis& axis : tensor.shape) {
    require(std::holds_alternative<int64_t>(axis),
            "the shape of '{}' depends on the data, and CasADi must know it", tensor.name);
    count *= std::get<int64_t>(axis);
  }
  return count;
}

Model withJacobiansAsOutputs(Model model) {
  const std::vector<TensorInfo> inputs = model.inputs(), outputs = model.outputs();
  std::vector<std::string> names;
  for (const TensorInfo& y : outputs) {
    for (const TensorInfo& x : inputs) {
      const std::string& name = names.emplace_back(fmt::format("jac_{}_{}", y.name, x.name));
      Ints order;
      appendAxes(order, y);
      appendAxes(order, x);
      Builder builder(jacobian(model, y.name, {{x.name, name + ".axes"}}));
      Expression matrix = builder[name + ".axes"];
      if (!order.empty()) matrix = builder.op("Transpose", {matrix}, {{"perm", order}});
      builder.output(name, builder.op("Reshape", {matrix, Ints{elementsIn(y), elementsIn(x)}}));
      model = builder.build();
    }
  }
  return model.with_outputs(names);
}

}  // namespace

void save_for_casadi(const Model& model, const std::filesystem::path& path) {
  require(path.extension() == ".onnx",
          "CasADi knows a file by its ending, so '{}' must end in .onnx", path.string());
  detail::FileUses uses;
  uses.reads(model);
  // All are made before any is written, so that a failure leaves no derivative of another model.
  std::vector<std::pair<std::filesystem::path, Model>> files;
  Model function = withFixedSizes(model);
  for (const char* prefix : {"", "jac_", "jac_jac_"}) {
    if (!files.empty()) function = withJacobiansAsOutputs(function);
    files.emplace_back(path.parent_path() / (prefix + path.filename().string()),
                       inStandardOps(function, {}));
    uses.writes(files.size() == 1 ? "the model" : "a derivative", files.back().first);
  }
  uses.check();
  for (const auto& [file, saved] : files) saved.save(file);
}

}  // namespace regrad
