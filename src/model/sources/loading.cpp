#include "model/sources/loading.hpp"

#include <algorithm>
#include <cstring>

#include "model/decoders/default_inputs.hpp"
#include "model/decoders/ports.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/source_files.hpp"
#include "regrad/builder.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

/// Puts the nodes and initializers of the branch in the place of the If.
void takeElseBranch(onnx::Message& graph, const onnx::Message& choice) {
  using namespace onnx;
  for (const Message& attribute : choice.children(NodeField::attribute)) {
    if (attribute.text(AttributeField::name) != "else_branch") continue;
    const Message branch = attribute.child(AttributeField::graph);
    for (const int field : {GraphField::node, GraphField::initializer}) {
      for (Message& child : branch.children(field)) graph.add(field, std::move(child));
    }
    const Names outer = choice.texts(NodeField::output);
    for (size_t i = 0; const Message& output : branch.children(GraphField::output)) {
      const std::string inner = output.text(ValueInfoField::name), &name = outer.at(i++);
      if (inner == name) continue;
      graph.add(GraphField::node, Message()
                                      .add(NodeField::input, inner)
                                      .add(NodeField::output, name)
                                      .add(NodeField::op, "Identity"));
    }
  }
}

/// The tables that a model looks tokens up in.
std::vector<std::string> embeddingsOf(const onnx::File& file) {
  std::vector<std::string> names;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    if (!node.is("Gather") || node.inputs.empty()) continue;
    const onnx::TensorProto* table = file.findInitializer(file.original(node.inputs[0]));
    if (table != nullptr && table->shape().size() == 2 &&
        isFloat(table->dtype().value_or(DType::int64)))
      names.push_back(table->name());
  }
  return names;
}

// Each file has its own copy of an embedding that the two shared.
Model withEmbeddingsTied(Model joined, const onnx::File& encoder, const onnx::File& decoder) {
  for (const std::string& own : embeddingsOf(encoder)) {
    const Tensor table = encoder.initializer(own);
    const auto isCopy = [&](const std::string& name) {
      const Tensor other = decoder.initializer(name);
      return other.dtype() == table.dtype() && other.shape() == table.shape() &&
             std::memcmp(other.data(), table.data(), table.nbytes()) == 0;
    };
    const std::vector<std::string> others = embeddingsOf(decoder);
    const auto copy = std::ranges::find_if(others, isCopy);
    const std::string name = fmt::format("{}/{}", kEncoderPart, own);
    if (copy != others.end() && ModelAccess::file(joined).findInitializer(name) != nullptr)
      joined = joined.tie(fmt::format("{}/{}", kDecoderPart, *copy), name);
  }
  return joined;
}

Model joinedWith(const Model& encoder, const Model& decoder) {
  const Roles roles(ModelAccess::file(decoder));
  Builder b(std::max(encoder.opsets()[""], decoder.opsets()[""]));
  std::map<std::string, Expression> prompt, answer;
  for (const TensorInfo& input : encoder.inputs())
    prompt[input.name] = b.input(input.name, input.dtype, input.shape);
  const auto states = b.call(encoder, prompt, {kEncoderPart});
  const auto mask =
      std::ranges::find_if(prompt, [](const auto& x) { return mentions(x.first, {"mask"}); });
  for (const auto& [info, role] : roles.inputs) {
    if (role == Role::tokens) answer[info.name] = b.input(kDecoderTokens, info.dtype, info.shape);
    if (role == Role::encoded) answer[info.name] = states.at(encoder.outputs()[0].name);
    if (role == Role::promptMask && mask != prompt.end()) answer[info.name] = mask->second;
  }
  b.output(roles.result, b.call(decoder, answer, {kDecoderPart}).at(roles.result));
  const Model joined = b.build().with_metadata(decoder.metadata());
  return onnx::mappedFilesOf(ModelAccess::file(joined).message()).guard([&] {
    return withEmbeddingsTied(joined, ModelAccess::file(encoder), ModelAccess::file(decoder));
  });
}

bool readsEncoder(const Model& model) {
  const std::optional<Roles> roles = Roles::named(ModelAccess::file(model));
  return roles && roles->find(Role::encoded) != nullptr;
}

}  // namespace

void requireLocal(const fs::path& source) {
  require(!source.string().starts_with("hf://"),
          "'{}' is on the Hugging Face Hub, which the command and the Python package reach; "
          "elsewhere, download it and give its folder",
          source.string());
}

Model withoutCacheBranch(const Model& model) {
  using namespace onnx;
  const File& file = ModelAccess::file(model);
  const std::optional<Roles> roles = Roles::named(file);
  const TensorInfo* flag = roles ? roles->find(Role::usesPast) : nullptr;
  if (!roles || flag == nullptr) return model;
  const Model plain = ModelAccess::wrap(mappedFilesOf(file.message()).guard([&] {
    Message graph = file.message().child(ModelField::graph);
    const std::vector<Message> nodes = graph.children(GraphField::node);
    graph.remove(GraphField::node);
    for (const Message& node : nodes) {
      if (node.text(NodeField::op) == "If" && node.texts(NodeField::input) == Names{flag->name}) {
        takeElseBranch(graph, node);
      } else {
        graph.add(GraphField::node, node);
      }
    }
    return std::make_shared<const File>(
        Message(file.message()).set(ModelField::graph, std::move(graph)));
  }));
  return plain.with_outputs({roles->result});
}

Model withItsEncoder(const Model& model) {
  if (!readsEncoder(model)) return model;
  const std::optional<Provenance> origin = provenanceOf(model);
  require(
      origin && origin->layout.encoder,
      "the model is a decoder that reads an encoder, and there is no encoder_model.onnx beside it");
  return joinedWith(load(origin->layout.folder / *origin->layout.encoder),
                    withoutCacheBranch(model));
}

bool isEncoderWithDecoder(const Model& model) {
  if (model.parts() != onnx::Names{kEncoderPart, kDecoderPart} || model.outputs().size() != 1)
    return false;
  const onnx::File& file = ModelAccess::file(model);
  return file.original(model.outputs()[0].name).starts_with(fmt::format("{}/", kDecoderPart));
}

Model load(const fs::path& path) {
  requireLocal(path);
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return ModelAccess::wrap(onnx::File::read(path));
  const FolderLayout layout = layoutOf(path);
  const Model model =
      withoutCacheBranch(ModelAccess::wrap(onnx::File::read(path / layout.model, true)));
  return layout.encoder ? withItsEncoder(model) : model;
}

}  // namespace regrad
