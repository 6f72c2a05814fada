#include "inputs.hpp"

#include <fmt/core.h>

#include "adapt.hpp"
#include "files.hpp"
#include "terminal.hpp"

namespace regrad::cli {

Tensors readInputs(const std::vector<std::string>& uses, std::optional<double> scale,
                   const std::vector<TensorInfo>& inputs, Missing missing) {
  checkScaleApplies(scale, inputs);
  const GivenArrays given("--input", uses);
  const std::vector<std::string> names = given.others({});
  const bool any_name = inputs.size() == 1 && names.size() == 1 && !given.namedByUser(names[0]);

  Tensors arrays;
  for (const TensorInfo& input : inputs) {
    const std::string& name = any_name ? names[0] : input.name;
    if (!given.has(name) && (input.optional || missing == Missing::allowed)) continue;
    if (!given.has(name)) {
      given.failMissing(fmt::format("the input '{}'", input.name),
                        fmt::format("pass --input {}=FILE", input.name));
    }
    arrays[input.name] = adapt(fmt::format("--input '{}'", name), given.at(name), input, scale);
  }
  given.reportUnused(any_name ? names : namesOf(inputs));
  return arrays;
}

}  // namespace regrad::cli
