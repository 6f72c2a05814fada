#include <cmath>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/module_paths.hpp"
#include "onnx/edit/weights.hpp"
#include "regrad/data.hpp"
#include "trainer/lora_targets.hpp"
#include "trainer/peft.hpp"

namespace regrad {
namespace {

using onnx::Adapter;
using onnx::Module;

[[noreturn]] void refuseExport(const std::string& what, const std::string& cause) {
  fail(
      "PEFT's folder cannot hold {}: {}; leave that out of training, or save the adapter in "
      "Regrad's format",
      what, cause);
}

/// Some rows of an adapter's B, which are outputs of a module.
struct Overlap {
  const Adapter* adapter;
  int64_t from, to, count;
};

std::vector<Overlap> overlapsWith(const Module& module, const std::vector<Adapter>& adapters) {
  std::vector<Overlap> overlaps;
  int64_t row = 0;
  for (const Adapter& piece : module.pieces) {
    for (const Adapter& adapter : adapters) {
      const int64_t begin = std::max(piece.before, adapter.before);
      const int64_t end = std::min(piece.before + piece.outputs, adapter.before + adapter.outputs);
      if (adapter.weight != piece.weight || begin >= end) continue;
      overlaps.push_back(
          {&adapter, begin - adapter.before, row + begin - piece.before, end - begin});
    }
    row += piece.outputs;
  }
  return overlaps;
}

/// One A and B for a module, at the scale of its first adapter. An adapter on several modules gives
/// each its A, and several on one module add up their ranks.
std::pair<Tensor, Tensor> factorsFor(const Module& module, const std::vector<Overlap>& overlaps,
                                     const Tensors& values) {
  std::map<std::string, int64_t> starts;
  int64_t rank = 0;
  for (const Overlap& overlap : overlaps) {
    if (starts.emplace(overlap.adapter->nameOfA(), rank).second) rank += overlap.adapter->rank;
  }
  const int64_t inputs = module.pieces[0].inputs;
  Tensor a(DType::float32, {rank, inputs});
  Tensor b = Tensor::zeros(DType::float32, {module.outputs(), rank});
  for (const auto& [adapter, from, to, count] : overlaps) {
    const int64_t start = starts.at(adapter->nameOfA());
    std::ranges::copy(values.at(adapter->nameOfA()).values<float>(),
                      &a.mutable_values<float>()[start * inputs]);
    const std::span<const float> own = values.at(adapter->nameOfB()).values<float>();
    const auto ratio = static_cast<float>(adapter->scale / overlaps[0].adapter->scale);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t r = 0; r < adapter->rank; ++r) {
        b.mutable_values<float>()[(to + row) * rank + start + r] =
            ratio * own[(from + row) * adapter->rank + r];
      }
    }
  }
  return {a, b};
}

class PeftWriter {
 public:
  using Json = nlohmann::json;

  explicit PeftWriter(const TrainingState& state)
      : state_(state),
        lora_(state.options.lora.value_or(LoRA())),
        file_(ModelAccess::file(state.model.source())),
        architecture_(architectureOf(file_)),
        layout_(onnx::layoutOf(file_, architecture_)) {
    for (const Variable& weight : state.model.weights()) {
      const Tensor& kept = state.runtime.state.at(weight.key(state.inferenceSlot()));
      values_[weight.name] = convert(weight.inFileOrder(kept), DType::float32);
    }
    for (const Adapter& adapter : state.model.adapters()) {
      for (const std::string& name : {adapter.nameOfA(), adapter.nameOfB()}) {
        if (!values_.contains(name))  // it is frozen
          values_[name] = convert(state.model.file().initializer(name), DType::float32);
      }
    }
    config_ = {{"peft_type", "LORA"},
               {"r", lora_.rank},
               {"lora_alpha", number(lora_.alpha)},
               {"lora_dropout", lora_.dropout},
               {"bias", "none"},
               {"inference_mode", true},
               {"fan_in_fan_out", false},
               {"task_type", nullptr},
               {"base_model_name_or_path", nullptr}};
  }

  PeftFiles files() {
    if (!state_.model.statistics().empty())
      refuseExport("'" + state_.model.statistics()[0].name + "'", "it is a running statistic");
    addFactors();
    for (const Variable& weight : state_.model.weights()) {
      if (!factors_.contains(weight.name)) addModuleOf(weight.name);
    }
    if (std::ranges::count(layout_.modules, "lm_head", &Module::path) > 0)
      config_["task_type"] = architecture_.isEncoderDecoder ? "SEQ_2_SEQ_LM" : "CAUSAL_LM";
    return {config_.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", tensors_};
  }

 private:
  /// Other tools want a whole alpha as an integer.
  static Json number(double x) {
    return x == std::round(x) && x < 1e15 ? Json(std::llround(x)) : Json(x);
  }

  static std::string keyOf(const std::string& name) { return std::string(kPeftPrefix) + name; }

  // Whole paths select no module that the file lacks, as a BERT's pooler.
  void addFactors() {
    onnx::Names adapted, others;
    for (const Module& module : layout_.modules) {
      const std::vector<Overlap> overlaps = overlapsWith(module, state_.model.adapters());
      (overlaps.empty() ? others : adapted).push_back(module.path);
      if (overlaps.empty()) continue;
      if (!module.obstacle.empty())
        refuseExport("the adapter of '" + module.pieces[0].weight + "'", module.obstacle);
      const auto [a, b] = factorsFor(module, overlaps, values_);
      tensors_[keyOf(module.path + ".lora_A.weight")] = a;
      tensors_[keyOf(module.path + ".lora_B.weight")] = b;
      for (const Overlap& overlap : overlaps)
        factors_.insert({overlap.adapter->nameOfA(), overlap.adapter->nameOfB()});
      const int64_t rank = a.shape()[0];
      const double scale = overlaps[0].adapter->scale;
      if (rank != lora_.rank || scale != lora_.alpha / lora_.rank) {
        config_["rank_pattern"]["^" + module.path] = rank;
        config_["alpha_pattern"]["^" + module.path] = number(scale * rank);
      }
      // GPT-2's Conv1D alone holds its weight as a product reads it.
      const Adapter& piece = module.pieces[0];
      if (piece.isTransposed && !module.isRebuilt &&
          piece.weight.find(".weight") != std::string::npos)
        config_["fan_in_fan_out"] = true;
    }
    config_["target_modules"] = adapted;
    for (const std::string& other : others) {
      const auto selects = [&](const std::string& path) { return onnx::namesModule(path, other); };
      if (std::ranges::any_of(adapted, selects)) config_["exclude_modules"].push_back(other);
    }
  }

  /// PEFT saves a module that trains with all of its parameters.
  void addModuleOf(const std::string& initializer) {
    const std::string what = "the trained weight '" + initializer + "'";
    const auto found =
        std::ranges::find(layout_.parameters, initializer, &onnx::Parameter::initializer);
    if (found == layout_.parameters.end())
      refuseExport(what, "the file does not tell which parameter it was");
    const onnx::TensorProto* given =
        ModelAccess::file(state_.model.given()).findInitializer(initializer);
    if (given != nullptr && given->note() == onnx::kDeclaredWeight)
      refuseExport(what, "it was added to the model after the export");
    if (found->isShared) refuseExport(what, "it is tied, and PEFT would train each use apart");
    const std::string module = found->module();
    if (tensors_.contains(keyOf(module + ".lora_A.weight")))
      refuseExport(what, "its module has an adapter too");
    if (tensors_.contains(keyOf(found->name))) return;
    config_["modules_to_save"].push_back(module);
    for (const onnx::Parameter& parameter : layout_.parameters) {
      if (parameter.module() != module) continue;
      const auto trained = values_.find(parameter.initializer);
      tensors_[keyOf(parameter.name)] = parameter.turned(
          trained != values_.end() ? trained->second : file_.initializer(parameter.initializer));
    }
    if (!tensors_.contains(keyOf(module + ".weight")))
      refuseExport(what, "the file does not have its module's weight in floats");
  }

  const TrainingState& state_;
  const LoRA lora_;
  const onnx::File& file_;
  const onnx::Architecture architecture_;
  const onnx::Layout layout_;
  Tensors values_, tensors_;
  std::set<std::string> factors_;  ///< those that have been written
  Json config_;
};

}  // namespace

PeftFiles peftFilesOf(const TrainingState& state) {
  return state.mapped.guard([&] { return PeftWriter(state).files(); });
}

void PeftFiles::write(const std::filesystem::path& folder) const {
  std::error_code failure;
  std::filesystem::create_directory(folder, failure);
  require(!failure, "cannot make the folder '{}': {}", folder.string(), failure.message());
  FileWriter settings(folder / kPeftConfig);
  settings.write(std::as_bytes(std::span(config)));
  data::writeSafetensors(folder / kPeftTensors, tensors, {{"format", "pt"}});
  settings.commit();
}

}  // namespace regrad
