#include "regrad/inference.hpp"

#include "session/lowered_model.hpp"
#include "session/model_access.hpp"

namespace regrad {

using namespace session;

struct InferenceSession::State {
  State(Model source, const InferenceOptions& options)
      : model(std::move(source)),
        file(ModelAccess::file(model)),
        anchors(options.anchors),
        engine(options.device, options.threads, options.patterns),
        program(engine, feedRulesOf(file),
                [this](BuildContext& context) { return build(context); }) {
    engine.profiling = options.profile;
    onnx::requireSupported(file);
    for (const std::string& warning : file.warnings()) engine.warn(warning);
    for (const std::string& anchor : anchors) requireTensor(file, anchor, "an anchor");
    program.prepare();
  }

  Recipe build(const BuildContext& context) const {
    const LoweredModel lowered(file, context, {});
    Recipe recipe = lowered.outputs();
    for (const std::string& anchor : anchors) recipe.add(anchor, lowered.tensor(anchor));
    return recipe;
  }

  /// A feed of the declared shapes, if those are all fixed.
  std::optional<Tensors> fixedFeed() const {
    Tensors feed;
    for (const TensorInfo& info : file.inputs()) {
      Ints shape;
      for (const Axis& axis : info.shape) {
        if (const auto* size = std::get_if<int64_t>(&axis)) shape.push_back(*size);
      }
      if (!info.has_rank || info.kind != TensorView::Kind::tensor ||
          shape.size() < info.shape.size())
        return std::nullopt;
      feed[info.name] = Tensor::zeros(info.dtype, shape);
    }
    return feed;
  }

  Model model;
  const onnx::File& file;
  std::vector<std::string> anchors;
  Engine engine;
  Program program;
};

InferenceSession::InferenceSession(const Model& model, const InferenceOptions& options)
    : state_(std::make_unique<State>(model, options)) {}
InferenceSession::InferenceSession(InferenceSession&&) noexcept = default;
InferenceSession& InferenceSession::operator=(InferenceSession&&) noexcept = default;
InferenceSession::~InferenceSession() = default;

Tensors InferenceSession::run(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  Tensors results = state_->program.compute(feed);
  ++state_->engine.randomKey()[1];
  return results;
}

std::vector<Tensor> InferenceSession::run(const std::vector<std::string>& names, const Feed& feed) {
  std::vector<std::string> offered;
  for (const TensorInfo& info : get_outputs()) offered.push_back(info.name);
  const std::vector<std::string> wanted = names.empty() ? offered : names;
  offered.insert(offered.end(), state_->anchors.begin(), state_->anchors.end());
  for (const std::string& name : wanted) {
    if (std::ranges::count(offered, name) > 0) continue;
    fail("'{}' is neither an output nor an anchor; those are {}{}", name, quotedList(offered),
         didYouMean(name, offered));
  }
  const Tensors results = run(feed);
  std::vector<Tensor> list;
  list.reserve(wanted.size());
  for (const std::string& name : wanted) list.push_back(results.at(name));
  return list;
}

std::vector<TensorInfo> InferenceSession::get_inputs() const { return state_->file.inputs(); }
std::vector<TensorInfo> InferenceSession::get_outputs() const { return state_->file.outputs(); }

Report InferenceSession::report() const {
  Engine& engine = state_->engine;
  const std::scoped_lock lock(engine.mutex);
  if (const std::optional<Tensors> feed =
          engine.lastPlans.empty() ? state_->fixedFeed() : std::nullopt) {
    state_->program.planFor({feed->begin(), feed->end()});
  }
  return engine.report();
}

std::vector<std::string> InferenceSession::take_warnings() {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->engine.takeWarnings();
}

}  // namespace regrad
