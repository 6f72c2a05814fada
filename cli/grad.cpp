#include <fmt/core.h>

#include "derivative_calls.hpp"
#include "files.hpp"
#include "json.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

std::vector<std::string> floatingNames(std::vector<TensorInfo> infos) {
  std::erase_if(infos, [](const TensorInfo& info) { return !isFloating(info.dtype); });
  return namesOf(infos);
}

std::string soleOutput(const Model& model) {
  const std::vector<std::string> names = floatingNames(model.outputs());
  if (names.size() == 1) return names[0];
  throw WrongCall(fmt::format("pass --of; the floating outputs are {}", quotedNames(names)));
}

Model derive(const GradCall& call, const Model& model) {
  const std::string of = call.of ? *call.of : soleOutput(model);
  const std::vector<std::string> wrt = call.wrt.empty() ? floatingNames(model.inputs()) : call.wrt;
  if (call.kind == "jacobian") return jacobian(model, of, wrt, {call.batch_axis});
  if (call.kind == "hessian") return hessian(model, of, wrt, {call.batch_axis});
  if (call.batch_axis) throw WrongCall("--batch-axis is for a jacobian or a hessian");
  if (call.kind == "vjp") return vjp(model, {of}, wrt);
  if (call.kind == "jvp") return jvp(model, {of}, wrt);
  return call.kind == "hvp" ? hvp(model, of, wrt) : grad(model, of, wrt);
}

}  // namespace

void execute(const GradCall& call) {
  const Model model = load(call.model);
  checkOutput("--output", call.output, model, {});
  const Model derived = derive(call, model);
  warn(derivative_warnings(derived));
  derived.save(call.output, call.opset);

  const Model saved = load(call.output);
  if (call.json) return printJson(saved);
  std::vector<Row> rows;
  for (const auto& [role, infos] :
       {std::pair{"input", saved.inputs()}, {"output", saved.outputs()}}) {
    for (const TensorInfo& info : infos) {
      rows.push_back(
          {role, info.name, std::string(dtype_name(info.dtype)), detail::shape_text(info)});
    }
  }
  printTable(rows);
  note(fmt::format("wrote {}, of opset {}", call.output, saved.opsets()[""]));
}

}  // namespace regrad::cli
