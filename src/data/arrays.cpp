// Decides which array of a file is which input of the model, and which is the target.

#include <algorithm>

#include "base/dtype.hpp"
#include "data/conform.hpp"
#include "data/labels.hpp"
#include "data/sources.hpp"

namespace regrad::data {
namespace {

using Names = std::vector<std::string>;

Names others(const ArraysInFile& arrays, const Names& used) {
  Names names;
  for (const auto& [name, array] : arrays) {
    if (std::ranges::count(used, name) == 0) names.push_back(name);
  }
  return names;
}

/// Fills in the roles that no name matched, where only one choice makes sense. With several
/// inputs, an array that is left over is too likely to be something else, such as a mask.
void inferRoles(const ArraysInFile& arrays, const DatasetOptions& options, Names& roles,
                Names& notes) {
  const bool lacks_input = options.inputs.size() == 1 && !arrays.contains(roles.front());
  const bool lacks_target =
      options.targets.size() == 1 && options.target.empty() && !arrays.contains(roles.back());
  Names used = roles;
  used.push_back(options.sample_weight);
  Names spare = others(arrays, used);
  const auto isKept = [&](const std::string& name) {
    return std::ranges::count(options.keep, name) > 0;
  };
  if (std::ssize(spare) > int{lacks_input} + int{lacks_target}) std::erase_if(spare, isKept);
  if (lacks_input && options.targets.empty() && spare.size() > 1) {
    std::erase_if(spare, [&](const std::string& name) {
      return !suitedShape(arrays.at(name).stored.shape, options.inputs[0]);
    });
  }
  if (std::ssize(spare) != int{lacks_input} + int{lacks_target}) return;

  if (lacks_input && lacks_target) {
    const auto suits = [&](const std::string& name) {
      return suitedShape(arrays.at(name).stored.shape, options.inputs[0]).has_value();
    };
    if (suits(spare[0]) == suits(spare[1])) return;
    if (suits(spare[1])) std::swap(spare[0], spare[1]);
  }
  if (lacks_input) {
    notes.push_back(fmt::format("'{}' is the input '{}'", spare.front(), roles.front()));
    roles.front() = spare.front();
  }
  if (lacks_target) {
    notes.push_back(fmt::format("'{}' is the target", spare.back()));
    roles.back() = spare.back();
  }
}

/// The name of the array for each input, and then for each target.
Names assignRoles(const ArraysInFile& arrays, const Names& named, const DatasetOptions& options,
                  Names& notes) {
  Names roles;
  for (const TensorInfo& input : options.inputs) roles.push_back(input.name);
  for (const TensorInfo& target : options.targets) roles.push_back(target.name);
  if (!options.target.empty()) {
    roles.back() = options.target[0];
  } else if (options.targets.size() == 1 && !arrays.contains(roles.back()) &&
             arrays.contains(options.known.target_array)) {
    roles.back() = options.known.target_array;
  }
  inferRoles(arrays, options, roles, notes);

  for (size_t i = roles.size(); i-- > 0;) {
    const bool is_input = i < options.inputs.size();
    require(arrays.contains(roles[i]), "no array for the {} '{}': the data has {}; {}",
            is_input ? "input" : "target", roles[i], quotedList(others(arrays, {})),
            is_input ? "give one that name, as in --data " + roles[i] + "=FILE"
                     : "choose one with target= or --target");
  }
  Names used = roles;
  used.insert(used.end(), options.keep.begin(), options.keep.end());
  used.push_back(options.sample_weight);
  const Names unused = others(arrays, used);
  for (const std::string& name : unused) {
    require(std::ranges::count(named, name) == 0, "an array is named '{}', but only {} can be used",
            name, quotedList(roles));
  }
  if (!unused.empty() && !options.targets.empty())
    notes.push_back("not using " + quotedList(unused));
  return roles;
}

const ArrayInFile& arrayFor(const ArraysInFile& arrays, const std::string& name,
                            std::string_view role) {
  require(arrays.contains(name), "no array '{}' {}: the data has {}", name, role,
          quotedList(others(arrays, {})));
  return arrays.at(name);
}

KeptRows keptArrays(const ArraysInFile& arrays, const Names& keep, int64_t rows) {
  if (keep.empty()) return {};
  std::vector<Field> fields;
  for (const std::string& name : keep) {
    const ArrayInFile& array = arrayFor(arrays, name, "to keep");
    fields.push_back({"'" + name + "'", array, {name, array.stored.dtype, {}, false}});
  }
  const std::shared_ptr<Dataset> kept = datasetOf(std::move(fields), {});
  require(kept->rows() == rows, "'{}' has {} rows, and the data {}", keep[0], kept->rows(), rows);
  return [kept](std::span<const int64_t> wanted) { return kept->read(wanted, std::nullopt); };
}

void noteChanges(const Field& field, Names& notes) {
  const StoredArray& stored = field.array.stored;
  const std::optional<Ints> shape = suitedShape(stored.shape, field.wanted);
  if (!shape) {
    fail("{} has the shape {}, which does not suit the input '{}' of shape {}", field.source,
         toString(stored.shape), field.wanted.name, detail::shape_text(field.wanted));
  }
  const bool scales = field.scale != 1 && isFloat(field.wanted.dtype);
  if (stored.dtype == field.wanted.dtype && shape == stored.shape && !scales) return;
  notes.push_back(fmt::format("{}, {} {}, becomes {} {}{}", field.source, dtype_name(stored.dtype),
                              toString(stored.shape), dtype_name(field.wanted.dtype),
                              toString(*shape),
                              scales ? fmt::format(", scaled by {:g}", field.scale) : ""));
}

/// With no model to fit, each array but the target is an input of its own type.
DatasetOptions asStored(const ArraysInFile& arrays, DatasetOptions options) {
  Names targets = options.target;
  if (targets.empty()) {
    std::erase_if(options.targets, [&](const TensorInfo& t) { return !arrays.contains(t.name); });
    for (const TensorInfo& target : options.targets) targets.push_back(target.name);
  }
  targets.push_back(options.sample_weight);
  for (const std::string& name : others(arrays, targets)) {
    const DType stored = arrays.at(name).stored.dtype;
    const DType dtype = options.scale && !isFloat(stored) ? DType::float32 : stored;
    options.inputs.push_back({.name = name, .dtype = dtype, .has_rank = false});
  }
  return options;
}

}  // namespace

std::shared_ptr<Dataset> openArrays(const ArraysInFile& arrays, const Names& named,
                                    const DatasetOptions& given, DatasetInfo info) {
  require(given.target.size() <= 1, "only a table can have several columns as its target");
  DatasetOptions options = given.inputs.empty() ? asStored(arrays, given) : given;
  std::erase_if(options.inputs,
                [&](const TensorInfo& x) { return x.optional && !arrays.contains(x.name); });
  const Names roles = assignRoles(arrays, named, options, info.notes);
  const std::span input_roles = std::span(roles).first(options.inputs.size());

  int64_t rows = 0;
  for (const std::string& role : roles) {
    const Ints& shape = arrays.at(role).stored.shape;
    if (!shape.empty()) rows = std::max(rows, shape[0]);
  }

  std::vector<Field> fields;
  for (size_t i = 0; i < roles.size(); ++i) {
    Field& field = fields.emplace_back(Field{fmt::format("'{}'", roles[i]), arrays.at(roles[i])});
    const StoredArray stored = field.array.stored;
    const bool is_input = i < input_roles.size();
    field.wanted = is_input ? options.inputs[i] : options.targets[i - input_roles.size()];
    field.has_rows = !lacksRows(stored.shape, field.wanted.name, options.inputs, rows);
    if (!field.has_rows) continue;
    require(!stored.shape.empty(), "{} is a scalar, but data holds its rows along its first axis",
            field.source);
    // An autoencoder's target is its input, and is scaled with it.
    if (std::ranges::count(input_roles, roles[i]) > 0 && isFloat(field.wanted.dtype))
      field.scale = scaleOf(field.array, options, info);
    if (!is_input) {
      if (roles[i] != field.wanted.name) info.preprocessing.target_array = roles[i];
      const auto indices = indicesOfLabels(field.array, options, field.wanted, info);
      field.wanted =
          wantedTarget(indices ? DType::string : stored.dtype, stored.shape, field.wanted);
      if (indices) field.array = inMemory(*indices);
    }
    noteChanges(field, info.notes);
  }
  const std::string& weights = options.sample_weight;
  if (!weights.empty() && (arrays.contains(weights) || !options.may_lack_weights)) {
    fields.push_back(
        {"'" + weights + "'", arrayFor(arrays, weights, "to weigh the rows"), rowWeightsInfo()});
  }
  const int64_t count = datasetOf(fields, {})->rows();
  return datasetOf(std::move(fields), std::move(info), keptArrays(arrays, options.keep, count));
}

}  // namespace regrad::data
