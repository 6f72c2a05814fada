#include "task.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "adapt.hpp"
#include "files.hpp"
#include "regrad/error.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

enum class LossKind { cross_entropy, mse, output_of_model };

/// A loss, and the output of the model that it reads.
struct Objective {
  std::optional<LossKind> kind;  ///< unset until the target has been seen, if --loss is not given
  TensorInfo output;
};

/// The names of the arrays for the model's inputs, in their order, and for the target.
struct Roles {
  std::vector<std::string> inputs;
  std::optional<std::string> target;
};

/// CrossEntropy, cross-entropy and cross_entropy are one name.
std::optional<LossKind> lossNamed(std::string name) {
  std::erase_if(name, [](char c) { return c == '_' || c == '-'; });
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "crossentropy") return LossKind::cross_entropy;
  if (name == "mse") return LossKind::mse;
  return std::nullopt;
}

Objective askedObjective(const TrainCall& call, const std::vector<TensorInfo>& outputs) {
  if (outputs.empty()) throw Error("the model has no outputs to train");
  const auto output = [&](const std::string& name, const char* expectation) {
    const auto found = std::ranges::find(outputs, name, &TensorInfo::name);
    if (found != outputs.end()) return *found;
    throw WrongCall(fmt::format("{} an output of the model ({}), not '{}'", expectation,
                                quotedNames(namesOf(outputs)), name));
  };
  const std::optional<LossKind> kind = call.loss ? lossNamed(*call.loss) : std::nullopt;
  if (call.loss && !kind) {
    const TensorInfo loss = output(*call.loss, "--loss: expected cross_entropy, mse or");
    if (call.target || call.prediction) {
      throw WrongCall("where the loss is an output, --target and --prediction do not apply");
    }
    return {LossKind::output_of_model, loss};
  }
  return {kind, call.prediction ? output(*call.prediction, "--prediction: expected") : outputs[0]};
}

/// Fills in the roles that no name matched, where only one choice makes sense. With several
/// inputs, an array that is left over is too likely to be something else, such as a mask.
void inferRoles(const GivenArrays& given, const std::vector<TensorInfo>& inputs,
                bool target_is_free, Roles& roles) {
  std::vector<std::string> taken = roles.inputs;
  if (roles.target) taken.push_back(*roles.target);
  std::vector<std::string> spare = given.others(taken);
  const bool lacks_input = inputs.size() == 1 && !given.has(inputs[0].name);
  const bool lacks_target = target_is_free && !given.has(*roles.target);
  if (std::ssize(spare) != int{lacks_input} + int{lacks_target}) return;

  if (lacks_input && lacks_target) {
    const auto suits = [&](const std::string& name) {
      return suitedShape(given.at(name).shape(), inputs[0]).has_value();
    };
    if (suits(spare[0]) == suits(spare[1])) return;
    if (suits(spare[1])) std::swap(spare[0], spare[1]);
  }
  if (lacks_input) {
    roles.inputs[0] = spare.front();
    note(fmt::format("{} '{}' is the input '{}'", given.flag(), spare.front(), inputs[0].name));
  }
  if (lacks_target) {
    roles.target = spare.back();
    note(fmt::format("{} '{}' is the target", given.flag(), spare.back()));
  }
}

Roles assignRoles(const GivenArrays& given, const TrainCall& call,
                  const std::vector<TensorInfo>& inputs, const Objective& objective) {
  Roles roles{namesOf(inputs)};
  if (objective.kind != LossKind::output_of_model) roles.target = call.target.value_or("target");
  inferRoles(given, inputs, roles.target && !call.target, roles);

  if (roles.target && !given.has(*roles.target)) {
    given.failMissing(fmt::format("the target '{}'", *roles.target), "choose one with --target");
  }
  for (const std::string& name : roles.inputs) {
    if (given.has(name)) continue;
    given.failMissing(fmt::format("the input '{}'", name),
                      fmt::format("pass {} {}=FILE", given.flag(), name));
  }
  std::vector<std::string> used = roles.inputs;
  if (roles.target) used.push_back(*roles.target);
  given.reportUnused(used);
  return roles;
}

/// Whether the target has a value for each value of the output, and so is not class indices.
/// Where the output's rows have no fixed shape, the target's type decides.
bool isDense(const Tensor& target, const TensorInfo& output) {
  bool is_fixed = output.has_rank;
  for (size_t axis = 1; axis < output.shape.size(); ++axis) {
    is_fixed &= std::holds_alternative<int64_t>(output.shape[axis]);
  }
  return is_fixed ? suitedShape(target.shape(), output).has_value() : isFloating(target.dtype());
}

LossKind suitableLoss(const Tensor& target, const TensorInfo& output) {
  const bool is_dense = isDense(target, output), is_real = isFloating(target.dtype());
  if (is_dense == is_real) return is_real ? LossKind::mse : LossKind::cross_entropy;
  throw Error(fmt::format(
      "the target is {} {} and the output '{}' is {}, which leaves the loss open; pass {}",
      dtype_name(target.dtype()), shapeText(target.shape()), output.name, shapeText(output),
      is_real ? "--loss cross_entropy if the target holds class indices"
              : "--loss mse, or --loss cross_entropy if the target is one-hot"));
}

/// The type and shape in which the loss takes `target`.
TensorInfo wantedTarget(const Tensor& target, const Objective& objective) {
  if (objective.kind == LossKind::mse || isDense(target, objective.output)) return objective.output;
  const bool one_index_a_row = objective.output.shape.size() == 2;
  return {.dtype = DType::int64, .shape = {Axis()}, .has_rank = one_index_a_row};
}

/// The name of the input that the loss adds. The array's own may be taken: "y" often is.
std::string targetInput(const Model& model) {
  std::string name = "target";
  for (const auto& side : {model.inputs(), model.outputs()}) {
    if (std::ranges::find(side, name, &TensorInfo::name) != side.end()) name = "target of the loss";
  }
  return name;
}

Tensors readRows(const GivenArrays& given, const TrainCall& call, const Model& model,
                 Objective& objective) {
  const std::vector<TensorInfo> inputs = model.inputs();
  const Roles roles = assignRoles(given, call, inputs, objective);
  const auto adapted = [&](const std::string& name, const TensorInfo& wanted) {
    // An autoencoder's target is its input, and is scaled with it.
    const bool is_input = std::ranges::count(roles.inputs, name) > 0;
    return adapt(fmt::format("{} '{}'", given.flag(), name), given.at(name), wanted,
                 is_input ? call.scale : std::nullopt);
  };

  Tensors rows;
  for (size_t i = 0; i < inputs.size(); ++i) {
    rows[inputs[i].name] = adapted(roles.inputs[i], inputs[i]);
  }
  if (roles.target) {
    const Tensor& target = given.at(*roles.target);
    if (!objective.kind) objective.kind = suitableLoss(target, objective.output);
    rows[targetInput(model)] = adapted(*roles.target, wantedTarget(target, objective));
  }
  return rows;
}

Loss lossOf(const Objective& objective, const std::string& target) {
  const std::string& output = objective.output.name;
  if (objective.kind == LossKind::output_of_model) return output;
  const bool is_mse = objective.kind == LossKind::mse;
  note(fmt::format("the loss is {} of '{}'", is_mse ? "mse" : "cross_entropy", output));
  return is_mse ? MSE(output, {.target = target}) : CrossEntropy(output, {.target = target});
}

}  // namespace

Task readTask(const TrainCall& call, const Model& model) {
  checkScaleApplies(call.scale, model.inputs());
  Objective objective = askedObjective(call, model.outputs());
  Task task;
  task.data = readRows({"--data", call.data}, call, model, objective);
  if (!call.validation.empty()) {
    task.validation = readRows({"--validation", call.validation}, call, model, objective);
  }
  task.loss = lossOf(objective, targetInput(model));
  return task;
}

}  // namespace regrad::cli
