#include "json.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "values.hpp"

namespace regrad::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string textOf(const Json& json) {
  constexpr bool kAsciiOnly = true;  // which escapes every control character too
  return json.dump(-1, ' ', kAsciiOnly, Json::error_handler_t::replace);
}

void print(const Json& json) { fmt::print("{}\n", textOf(json)); }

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
    if (info.kind != TensorView::Kind::tensor) list.back()["kind"] = kindName(info.kind);
    if (info.optional) list.back()["optional"] = true;
  }
  return list;
}

/// The items of a map are its keys and its values.
Json describe(const Tensor& tensor, bool with_values) {
  if (tensor.kind() != TensorView::Kind::tensor) {
    Json items = Json::array();
    for (const Tensor& item : tensor.items()) items.push_back(describe(item, with_values));
    return {{"kind", kindName(tensor.kind())}, {"items", items}};
  }
  Json result{{"dtype", dtype_name(tensor.dtype())}, {"shape", tensor.shape()}};
  if (!with_values) return result;
  result["values"] = withValues(
      tensor, [](auto values) { return Json(Json::array_t(values.begin(), values.end())); });
  return result;
}

std::string storedTaskOf(const Model& model) {
  const std::string task = detail::stored_task(model);
  return task.empty() ? "null" : task;
}

}  // namespace

void printJson(const Model& model) {
  print({{"inputs", describe(model.inputs())},
         {"outputs", describe(model.outputs())},
         {"weights", describe(model.weight_info())},
         {"non_weights", model.non_weights()},
         {"task", Json::parse(storedTaskOf(model))},
         {"opsets", model.opsets()},
         {"ops", model.op_counts()},
         {"unsupported_ops", model.unsupported_ops()},
         {"warnings", model.warnings()},
         {"training_warnings", model.training_warnings()}});
}

void printJson(const NamedTensors& results, bool with_values) {
  Json list = Json::array();
  for (const auto& [name, tensor] : results) {
    list.emplace_back(Json{{"name", name}}).update(describe(tensor, with_values));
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

void printMetricsAsJson(const Metrics& metrics) { print(metrics); }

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

void printJson(const std::string& graph, const std::map<std::string, int64_t>& patterns) {
  print({{"graph", graph}, {"patterns", patterns}});
}

void printJson(const std::vector<ProfileRow>& rows, const Report& report) {
  Json list = Json::array();
  for (const ProfileRow& row : rows) {
    list.push_back({{"name", row.name},
                    {"seconds", row.seconds()},
                    {"forward", row.forward},
                    {"backward", row.backward},
                    {"update", row.update},
                    {"multiply_adds", row.multiply_adds},
                    {"bytes", row.bytes}});
  }
  print({{"rows", list}, {"arena_bytes", report.arena_bytes}, {"peak", report.peak}});
}

std::vector<std::vector<std::string>> taskRows(const Model& model) {
  constexpr size_t kShown = 160;
  std::vector<std::vector<std::string>> rows;
  const Json task = Json::parse(storedTaskOf(model));
  for (const auto& entry : task.items()) {
    const std::string text = entry.value().dump();
    if (entry.key() == "version") continue;
    rows.push_back({entry.key(), text.size() > kShown
                                     ? text.substr(0, text.rfind(',', kShown)) + ", ..."
                                     : text});
  }
  return rows;
}

std::string traceOf(const Report& report) {
  Json events = Json::array();
  double now = 0;  // in microseconds
  for (const KernelReport& kernel : report.kernels) {
    events.push_back({{"name", kernel.node},
                      {"cat", kernel.phase},
                      {"ph", "X"},
                      {"ts", now},
                      {"dur", 1e6 * kernel.seconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args",
                       {{"kernel", kernel.kernel},
                        {"multiply_adds", kernel.multiply_adds},
                        {"bytes", kernel.bytes}}}});
    now += 1e6 * kernel.seconds;
  }
  return textOf({{"traceEvents", events}});
}

}  // namespace regrad::cli
