#include <re2/re2.h>

#include "comm/votes.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/module_paths.hpp"
#include "onnx/edit/parameters.hpp"
#include "regrad/data.hpp"
#include "trainer/lora_targets.hpp"
#include "trainer/peft.hpp"
#include "trainer/peft_config.hpp"

namespace regrad {
namespace {

using onnx::Adapter;
using onnx::Module;
using onnx::Parameter;

/// The item of that name, or else the only one whose name differs by what it begins with, as when
/// a wrapper or the bare model was exported. Null if there is none.
template <class Item>
const Item* counterpart(const std::string& name, const std::vector<Item>& items,
                        std::string Item::* nameOf) {
  std::vector<const Item*> near;
  for (const Item& item : items) {
    const std::string& other = item.*nameOf;
    if (other == name) return &item;
    if (onnx::namesModule(other, name) || onnx::namesModule(name, other)) near.push_back(&item);
  }
  if (near.size() > 1)
    fail("its '{}' may be the model's '{}' or '{}'", name, near[0]->*nameOf, near[1]->*nameOf);
  return near.empty() ? nullptr : near[0];
}

/// The stack of layers that a module is in, such as model.encoder.layers; or else itself.
std::string stackOf(std::string path) {
  static const RE2 kFromNumber(R"(\.\d+(\..*)?$)");
  RE2::Replace(&path, kFromNumber, "");
  return path;
}

Tensors tensorsIn(const std::filesystem::path& folder) {
  std::error_code ignored;
  require(std::filesystem::exists(folder / kPeftTensors, ignored) ||
              !std::filesystem::exists(folder / "adapter_model.bin", ignored),
          "its tensors are pickled in adapter_model.bin; save them again with a current PEFT");
  Tensors tensors;
  for (auto& [key, tensor] : data::readSafetensors(folder / kPeftTensors).tensors) {
    require(isFloat(tensor.dtype()), "its '{}' holds {}", key, dtype_name(tensor.dtype()));
    require(key.find(".lora_embedding_") == std::string::npos,
            "its '{}' adapts an embedding, which is not supported", key);
    tensors[key.substr(key.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0)] = std::move(tensor);
  }
  return tensors;
}

class PeftReader {
 public:
  PeftReader(const TrainingState& state, const std::filesystem::path& folder,
             std::vector<std::string>& warnings)
      : state_(state),
        warnings_(warnings),
        config_(folder / kPeftConfig),
        tensors_(tensorsIn(folder)),
        lora_(config_.of("")) {}

  Checkpoint read() {
    takeFactors();
    takeParameters();
    Checkpoint adapter;
    if (!fits(state_)) {
      adapter.state = stateWithSettings();
      require(fits(*adapter.state), "the session's options freeze some of what it holds");
    }
    const TrainingState& into = adapter.state ? *adapter.state : state_;
    Tensors values = parameters_;
    for (const Module& module : modulesIn(into)) splitFactors(module, values);
    // What else the session has trained stays as it is.
    for (const auto* variables : {&state_.model.weights(), &state_.model.statistics()}) {
      for (const Variable& old : *variables) {
        const bool isOwn =
            ModelAccess::file(state_.model.source()).findInitializer(old.name) != nullptr;
        if (isOwn && adapter.state)
          values.emplace(old.name, old.inFileOrder(state_.runtime.state.at(old.key())));
      }
    }
    const auto keep = [&](const Variable& variable, const std::string& slot) {
      const auto value = values.find(variable.name);
      if (value == values.end()) return;
      adapter.kept[variable.key(slot)] = adapter.kept[variable.key()] =
          variable.like(value->second).toKept(convert(value->second, variable.keptType()));
    };
    for (const Variable& weight : into.model.weights()) keep(weight, into.inferenceSlot());
    for (const Variable& statistic : into.model.statistics()) keep(statistic, "weight");
    return adapter;
  }

 private:
  struct Factors {
    std::string name;  ///< of the module, in the folder
    Tensor a, b;
    double scale;
  };

  static std::vector<Module> modulesIn(const TrainingState& state) {
    const onnx::File& file = ModelAccess::file(state.model.source());
    return onnx::layoutOf(file, architectureOf(file)).modules;
  }

  Tensor take(const std::string& key, const Ints& shape) {
    require(tensors_.contains(key), "it lacks '{}'", key);
    const Tensor tensor = tensors_.extract(key).mapped();
    require(tensor.shape() == shape, "its '{}' has the shape {}, and the model needs {}", key,
            toString(tensor.shape()), toString(shape));
    return convert(tensor, DType::float32);
  }

  void takeFactors() {
    constexpr std::string_view kOfA = ".lora_A.weight";
    onnx::Names names, absent;
    for (const auto& [key, tensor] : tensors_) {
      if (key.ends_with(kOfA)) names.push_back(key.substr(0, key.size() - kOfA.size()));
    }
    require(!names.empty(), "it holds no adapter");
    const std::vector<Module> modules = modulesIn(state_);
    std::set<std::string> stacks;
    for (const std::string& name : names) {
      if (const Module* module = counterpart(name, modules, &Module::path)) {
        takeFactorsOf(name, *module);
        stacks.insert(stackOf(name));
      } else {
        absent.push_back(name);
      }
    }
    // An export may lack a whole part, such as a pooler or the encoder, but not a part of a stack.
    for (const std::string& name : absent) {
      require(!stacks.empty() && !stacks.contains(stackOf(name)),
              "the model has no module '{}', or its file does not tell", name);
      std::erase_if(tensors_,
                    [&](const auto& entry) { return entry.first.starts_with(name + "."); });
    }
    if (absent.empty()) return;
    warnings_.push_back(fmt::format(
        "the adapters of {} are left out, as the model has no such module", quotedList(absent, 4)));
  }

  void takeFactorsOf(const std::string& name, const Module& module) {
    require(module.obstacle.empty(), "its '{}' cannot be applied: {}", name, module.obstacle);
    if (const auto other = factors_.find(module.path); other != factors_.end())
      fail("the model's '{}' may be its '{}' or '{}'", module.path, other->second.name, name);
    const LoRA own = config_.of(name);
    factors_[module.path] = {
        name, take(name + ".lora_A.weight", {own.rank, module.pieces[0].inputs}),
        take(name + ".lora_B.weight", {module.outputs(), own.rank}), own.alpha / own.rank};
    lora_.targets.push_back(module.path);
    if (own.rank != lora_.rank) lora_.rank_pattern[module.path] = own.rank;
    if (own.alpha != lora_.alpha) lora_.alpha_pattern[module.path] = own.alpha;
  }

  /// Those of modules_to_save, trained biases, and copies of frozen weights.
  void takeParameters() {
    if (tensors_.empty()) return;
    const onnx::File& given = ModelAccess::file(state_.model.given());
    const auto restored = onnx::withSourceParameters(given, true);  // as when they train
    const onnx::File& file = restored ? *restored : given;
    const std::vector<Parameter> parameters = onnx::layoutOf(file, architectureOf(file)).parameters;
    while (!tensors_.empty()) {
      const std::string key = tensors_.begin()->first;
      const DType stored = tensors_.begin()->second.dtype();
      std::string name = key;
      const bool isFrozen =
          RE2::Replace(&name, R"(\.base_layer\.)", ".") && name.ends_with("weight");
      const Parameter* parameter = counterpart(name, parameters, &Parameter::name);
      if (parameter == nullptr) {
        require(isFrozen, "its '{}' is no floating parameter that the model's file names", key);
        warnings_.push_back(fmt::format("'{}' is left out, and taken to be the model's own", key));
        tensors_.erase(key);
        continue;
      }
      const Tensor filed = parameter->turned(file.initializer(parameter->initializer));
      const Tensor value = take(key, filed.shape());
      const bool isSame = std::ranges::equal(
          convert(convert(filed, stored), DType::float32).values<float>(), value.values<float>());
      if (isSame && !state_.model.variables().contains(parameter->initializer)) continue;
      require(!parameter->isShared, "its '{}' is tied to another weight in the model", key);
      parameters_[parameter->initializer] = parameter->turned(value);
    }
  }

  bool fits(const TrainingState& state) const {
    const std::vector<Adapter>& adapters = state.model.adapters();
    const std::set<std::string> variables = state.model.variables();
    size_t pieces = 0;
    for (const Module& module : modulesIn(state)) {
      const auto factors = factors_.find(module.path);
      if (factors == factors_.end()) continue;
      for (const Adapter& piece : module.pieces) {
        const auto own = std::ranges::find(adapters, piece.name(), &Adapter::name);
        if (own == adapters.end() || own->rank != factors->second.a.shape()[0] ||
            own->scale != factors->second.scale || !variables.contains(own->nameOfA()) ||
            !variables.contains(own->nameOfB())) {
          return false;
        }
        ++pieces;
      }
    }
    const auto isTrained = [&](const auto& entry) { return variables.contains(entry.first); };
    // A new state may have more, where one path ends in another. They start with no effect.
    return (pieces == adapters.size() || &state != &state_) &&
           std::ranges::all_of(parameters_, isTrained);
  }

  std::shared_ptr<TrainingState> stateWithSettings() {
    TrainingOptions options = state_.options;
    const LoRA own = options.lora.value_or(LoRA());
    if (own.dropout > 0) lora_.dropout = own.dropout;
    options.lora = lora_;
    for (const auto& [name, value] : parameters_) {
      if (!options.train) options.train.emplace();
      options.train->push_back(name);
    }
    if (!isLeftOpen(own)) {
      warnings_.push_back(fmt::format(
          "the session goes on with the folder's settings in place of its own: rank {} and alpha "
          "{:g}, on {}",
          lora_.rank, lora_.alpha, quotedList(lora_.targets, 3)));
    }
    return std::make_shared<TrainingState>(state_.model.given(), options, state_.world);
  }

  void splitFactors(const Module& module, Tensors& values) const {
    const auto found = factors_.find(module.path);
    if (found == factors_.end()) return;
    const int64_t rank = found->second.a.shape()[0];
    const float* rows = found->second.b.values<float>().data();
    for (const Adapter& piece : module.pieces) {
      values[piece.nameOfA()] = found->second.a;
      values[piece.nameOfB()] = Tensor::copy_of({rows, {piece.outputs, rank}});
      rows += piece.outputs * rank;
    }
  }

  const TrainingState& state_;
  std::vector<std::string>& warnings_;
  const PeftConfig config_;
  Tensors tensors_;  ///< those not yet understood
  LoRA lora_;
  std::map<std::string, Factors> factors_;  ///< by the module's path in the model
  Tensors parameters_;                      ///< by initializer
};

}  // namespace

Checkpoint readPeft(const TrainingState& state, const std::filesystem::path& folder,
                    std::vector<std::string>& warnings) {
  Checkpoint adapter;
  const std::string call = "the loading of PEFT's folder";
  comm::together(state.world, call, [] {});  // rank 0 may still be writing it
  comm::together(state.world, call, [&] {
    try {
      require(state.options.lora.has_value(), "the session has no adapters; make it with lora=");
      adapter = state.mapped.guard([&] { return PeftReader(state, folder, warnings).read(); });
    } catch (const Error& error) {
      fail("cannot load the adapter '{}': {}", folder.string(), error.what());
    }
  });
  return adapter;
}

}  // namespace regrad
