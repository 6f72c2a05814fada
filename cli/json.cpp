#include "json.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "values.hpp"

namespace regrad::cli {
namespace {

using Json = nlohmann::ordered_json;

void print(const Json& json) {
  constexpr bool kAsciiOnly = true;  // which escapes every control character too
  fmt::print("{}\n", json.dump(-1, ' ', kAsciiOnly, Json::error_handler_t::replace));
}

Json describe(const std::vector<TensorInfo>& infos) {
  Json list = Json::array();
  for (const TensorInfo& info : infos) {
    Json shape = info.has_rank ? Json::array() : Json();
    for (const Axis& axis : info.shape) {
      Json& entry = shape.emplace_back();
      if (const auto* size = std::get_if<int64_t>(&axis)) entry = *size;
      if (const auto* name = std::get_if<std::string>(&axis)) entry = *name;
    }
    list.push_back({{"name", info.name}, {"dtype", dtype_name(info.dtype)}, {"shape", shape}});
  }
  return list;
}

}  // namespace

void printJson(const Model& model) {
  print({{"inputs", describe(model.inputs())},
         {"outputs", describe(model.outputs())},
         {"weights", describe(model.weight_info())},
         {"opsets", model.opsets()},
         {"ops", model.op_counts()},
         {"unsupported_ops", model.unsupported_ops()},
         {"warnings", model.warnings()}});
}

void printJson(const Results& results, bool with_values) {
  Json list = Json::array();
  for (const auto& [name, tensor] : results) {
    Json& result = list.emplace_back(
        Json{{"name", name}, {"dtype", dtype_name(tensor.dtype())}, {"shape", tensor.shape()}});
    if (!with_values) continue;
    result["values"] = withValues(
        tensor, [](auto values) { return Json(Json::array_t(values.begin(), values.end())); });
  }
  print({{"outputs", list}});
}

void printJson(const TrainingSummary& summary) {
  print({{"output", summary.output},
         {"epochs", summary.epochs},
         {"steps", summary.steps},
         {"seconds", summary.seconds},
         {"interrupted", summary.interrupted},
         {"loss", summary.loss}});
}

void printJson(const std::vector<PatternInfo>& patterns) {
  Json list = Json::array();
  for (const PatternInfo& pattern : patterns) {
    list.push_back({{"name", pattern.name},
                    {"enabled", pattern.enabled},
                    {"mandatory", pattern.mandatory},
                    {"summary", pattern.summary}});
  }
  print(list);
}

}  // namespace regrad::cli
