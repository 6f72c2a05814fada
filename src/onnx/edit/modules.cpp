#include "onnx/edit/modules.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "onnx/edit/heads.hpp"
#include "onnx/edit/module_paths.hpp"
#include "onnx/edit/products.hpp"
#include "onnx/edit/transposed.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"

namespace regrad::onnx {
namespace {

using Modules = std::vector<Module>;

std::string parentPath(const std::string& path) { return path.substr(0, path.rfind('.') + 1); }
std::string lastName(const std::string& path) { return path.substr(path.rfind('.') + 1); }

const std::string& weightOf(const Module& module) { return module.pieces[0].weight; }

bool hasPath(const Modules& modules, const std::string& path) {
  return std::ranges::count(modules, path, &Module::path) > 0;
}

struct FiledLayers {
  Modules modules;                         ///< one for each weight
  std::map<std::string, Ints> attentions;  ///< the sizes of q, k and v, by their joined weight
};

/// A module that is called again has a number after its name.
bool isSameModule(std::string a, std::string b) {
  static const RE2 kCall(R"(_\d+\b)");
  for (std::string* path : {&a, &b}) RE2::GlobalReplace(path, kCall, "");
  return a == b;
}

FiledLayers filedLayers(const File& file) {
  FiledLayers layers;
  const std::set<std::string> heads = headWeights(file);
  for (const Adapter& adapter : possibleAdapters(file)) {
    if (file.findInitializer(adapter.weight)->note() == kDeclaredConstant) continue;
    layers.modules.push_back({"", {adapter}, heads.contains(adapter.weight)});
  }
  const ModulePaths paths(file);
  editLayers(file, [&](Message& stored, const NodeProto& node, const Product& product) {
    const Adapter& layer = product.adapter;
    const auto module = std::ranges::find(layers.modules, layer.weight, &weightOf);
    if (module == layers.modules.end()) return std::vector<Message>();
    const std::string path = paths.of(stored, node, layer.weight);
    if (module->path.empty()) module->path = path;
    if (!path.empty() && !isSameModule(path, module->path))
      module->obstacle = fmt::format("it shares its weight with '{}'", path);
    if (!layer.taps.empty()) module->obstacle = "exporters fold norms into convolutions";
    // Only GenAI's builder names results so.
    module->isRebuilt |= node.outputs[0].find("/output_0") != std::string::npos ||
                         layer.weight.find(".MatMul.weight") != std::string::npos;
    if (node.op.ends_with("Attention")) {
      const AttributeProto* sizes = node.attribute("qkv_hidden_sizes");
      layers.attentions[layer.weight] = sizes != nullptr ? sizes->integers : Ints{1, 1, 1};
    }
    return std::vector<Message>();
  });
  return layers;
}

/// The modules that were joined into `whole`, whose outputs they take in these proportions.
Modules partedInto(const Module& whole, const std::string& parent, const Names& names,
                   const Ints& shares) {
  const int64_t all = whole.outputs(),
                total = std::accumulate(shares.begin(), shares.end(), int64_t{0});
  if (shares.size() != names.size() || std::ranges::min(shares) <= 0 || all % total != 0)
    return {whole};
  Modules parts(names.size(), whole);
  for (int64_t i = 0, before = 0; i < std::ssize(parts); ++i) {
    parts[i].path = parent + names[i];
    Adapter& piece = parts[i].pieces[0];
    piece.part = "." + names[i];
    piece.outputs = all / total * shares[i];
    piece.before = std::exchange(before, before + piece.outputs);
    piece.after = all - before;
  }
  return parts;
}

/// What a fused attention took in is named in the style of the projection that follows it.
Modules partedAttention(Module whole, const Ints& sizes, const Modules& modules) {
  static const std::map<std::string, Names> kStyles = {{"o_proj", {"q_proj", "k_proj", "v_proj"}},
                                                       {"out_proj", {"q_proj", "k_proj", "v_proj"}},
                                                       {"out_lin", {"q_lin", "k_lin", "v_lin"}},
                                                       {"o", {"q", "k", "v"}}};
  const std::string parent = whole.path.empty() ? "" : whole.path + ".";
  if (parent.empty()) whole.obstacle = "the file does not tell which module it was";
  for (const auto& [next, names] : kStyles) {
    if (hasPath(modules, parent + next)) return partedInto(whole, parent, names, sizes);
  }
  if (!hasPath(modules, parent + "c_proj"))
    return partedInto(whole, parent, {"query", "key", "value"}, sizes);
  whole.path = parent + "c_attn";
  return {whole};
}

/// The numbers of heads of queries, keys and values, by the path of their module and a dot.
std::map<std::string, Ints> headCounts(const File& file) {
  std::map<std::string, Ints> counts;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!node.op.ends_with("Attention")) return;
    const int64_t queries = node.integer("num_heads", node.integer("q_num_heads", 0));
    const int64_t keys = node.integer("kv_num_heads", queries);
    counts[scopePath(node.name) + "."] = {queries, keys, keys};
  });
  return counts;
}

Modules partedModules(const File& file) {
  const FiledLayers layers = filedLayers(file);
  std::map<std::string, Ints> heads = headCounts(file);
  Modules modules;
  for (const Module& whole : layers.modules) {
    const std::string parent = parentPath(whole.path), name = lastName(whole.path);
    const auto attention = layers.attentions.find(whole.pieces[0].weight);
    Modules parts = {whole};
    if (attention != layers.attentions.end()) {
      parts = partedAttention(whole, attention->second, layers.modules);
    } else if (whole.isRebuilt && name == "qkv_proj") {
      parts = partedInto(whole, parent, {"q_proj", "k_proj", "v_proj"}, heads[parent]);
    } else if (whole.isRebuilt && name == "gate_up_proj") {
      parts = partedInto(whole, parent, {"gate_proj", "up_proj"}, {1, 1});
    }
    modules.insert(modules.end(), parts.begin(), parts.end());
  }
  return modules;
}

/// GenAI's builder gives all architectures the same names. These are theirs, where they differ in
/// names alone; two that become one were split by the builder.
std::optional<std::map<std::string, std::string>> namesInTransformers(const std::string& type) {
  static const std::set<std::string> kLikeLlama = {
      "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "granite", "smollm3"};
  if (kLikeLlama.contains(type)) return std::map<std::string, std::string>();
  if (type == "phi") return std::map<std::string, std::string>{{"o_proj", "dense"}};
  if (type != "phi3") return std::nullopt;
  return std::map<std::string, std::string>{{"q_proj", "qkv_proj"},
                                            {"k_proj", "qkv_proj"},
                                            {"v_proj", "qkv_proj"},
                                            {"gate_proj", "gate_up_proj"},
                                            {"up_proj", "gate_up_proj"}};
}

void appendPiece(Module& module, Adapter piece) {
  Adapter& last = module.pieces.back();
  const std::string part = last.part = "." + lastName(module.path);
  if (piece.weight == last.weight) {
    last.outputs += piece.outputs;
    last.after = piece.after;
    return;
  }
  piece.part = part;
  piece.sharedA = module.pieces[0].nameOfA();
  module.pieces.push_back(std::move(piece));
}

Modules withBuilderUndone(Modules built, const std::string& type) {
  static const RE2 kAttention(R"(\.attn\.)");
  const auto names = namesInTransformers(type);
  Modules modules;
  for (Module& module : built) {
    if (module.isRebuilt) RE2::Replace(&module.path, kAttention, ".self_attn.");
    if (module.isRebuilt && !names) {
      module.obstacle =
          type.empty() ? "no genai_config.json or config.json beside the model tells its type"
                       : fmt::format("the layout of '{}' by GenAI's builder is not known", type);
    } else if (module.isRebuilt && names->contains(lastName(module.path))) {
      module.path = parentPath(module.path) + names->at(lastName(module.path));
      if (!modules.empty() && modules.back().path == module.path) {
        appendPiece(modules.back(), module.pieces[0]);
        continue;
      }
    }
    modules.push_back(std::move(module));
  }
  return modules;
}

std::vector<Parameter> parametersOf(const File& file, const Modules& modules) {
  if (std::ranges::any_of(modules, &Module::isRebuilt)) return {};
  const Uses uses(file);
  std::vector<Parameter> parameters;
  for (const TensorInfo& info : file.initializerInfo()) {
    const std::string name = parameterNamed(info.name);
    const auto module = std::ranges::find(modules, info.name, &weightOf);
    if (!isFloat(info.dtype) || (module != modules.end() && !module->obstacle.empty())) continue;
    const bool isShared = uses.count(info.name) > 1;
    if (!name.empty()) parameters.push_back({name, info.name, false, isShared});
    // A weight that has kept its name has kept its order too.
    if (module != modules.end() && module->pieces[0].isPlain && module->path + ".weight" != name) {
      parameters.push_back(
          {module->path + ".weight", info.name, module->pieces[0].isTransposed, isShared});
    }
  }
  for (Parameter& parameter : parameters)
    parameter.isShared |= std::ranges::count(parameters, parameter.name, &Parameter::name) > 1;
  return parameters;
}

/// What lies before all paths where a wrapper of a language model was exported.
std::string wrapperOf(const Modules& modules) {
  const auto head = std::ranges::find_if(
      modules, [](const Module& module) { return namesModule("lm_head", module.path); });
  const std::string wrapper = head != modules.end() ? parentPath(head->path) : "";
  const auto isInside = [&](const Module& m) {
    return m.path.empty() || m.path.starts_with(wrapper);
  };
  return std::ranges::all_of(modules, isInside) ? wrapper : "";
}

/// Makes a path start at the model of transformers, of which a part or a wrapper was exported.
void rootPath(std::string& path, const std::string& wrapper, const Architecture& architecture) {
  static const RE2 kSentenceModel(R"(^(.*\.)?auto_model\.)");
  if (path.starts_with(wrapper)) path.erase(0, wrapper.size());
  RE2::Replace(&path, kSentenceModel, "");
  if (!architecture.isEncoderDecoder) return;
  // Optimum exports an encoder by itself. T5's has blocks, and those like BART's have layers.
  if (path.starts_with("block.")) path.insert(0, "encoder.");
  if (path.starts_with("layers.")) path.insert(0, "model.encoder.");
}

}  // namespace

int64_t Module::outputs() const {
  int64_t sum = 0;
  for (const Adapter& piece : pieces) sum += piece.outputs;
  return sum;
}

Tensor Parameter::turned(const Tensor& value) const {
  return isTransposed ? transposedMatrix(value) : value;
}

Layout layoutOf(const File& file, const Architecture& architecture) {
  Modules modules = withBuilderUndone(partedModules(file), architecture.type);
  for (Module& module : modules) {
    if (module.path.empty()) {
      module.obstacle = "the file does not tell which module it was";
    } else if (std::ranges::count(modules, module.path, &Module::path) > 1) {
      module.obstacle = "the file has several weights under that name";
    }
  }
  std::vector<Parameter> parameters = parametersOf(file, modules);
  const std::string wrapper = wrapperOf(modules);
  for (Module& module : modules) rootPath(module.path, wrapper, architecture);
  for (Parameter& parameter : parameters) rootPath(parameter.name, wrapper, architecture);
  return {std::move(modules), std::move(parameters)};
}

}  // namespace regrad::onnx
