#pragma once

#include <set>

#include "ir/graph.hpp"
#include "model/called_model.hpp"
#include "regrad/builder.hpp"

namespace regrad {

using NamedExpressions = std::map<std::string, Expression>;

/// The graph behind a Builder. Each node is lowered as it is added, which checks it and gives the
/// types of its results. For an extension, that lowering is all that is wanted, and it goes
/// straight into the graph of a session.
class BuilderGraph : public std::enable_shared_from_this<BuilderGraph> {
 public:
  static constexpr int64_t kDefaultOpset = 21;

  explicit BuilderGraph(const Model& base);
  explicit BuilderGraph(std::shared_ptr<BuilderGraph> parent) : parent_(std::move(parent)) {}
  explicit BuilderGraph(Graph& borrowed);

  /// Runs `use` with a builder that adds to `graph`.
  static void borrow(Graph& graph, FunctionRef<void(Builder&, BuilderGraph&)> use);

  static BuilderGraph& of(const Builder& builder) { return *builder.owner_; }
  static BuilderGraph& of(const Expression& expression);
  Builder builder() { return Builder(shared_from_this()); }
  /// Whether this may read the tensors of `other`.
  bool sees(const BuilderGraph& other) const;

  Expression input(const TensorInfo& info);
  Expression weight(const std::string& name, const Tensor& values);
  Expression find(const std::string& name);
  /// Gives the node `count` results. Nothing is added if it is invalid.
  std::vector<Expression> add(onnx::NodeProto node, int count);
  Expression constant(const Tensor& values);
  NamedExpressions call(const Model& model, const NamedExpressions& inputs,
                        const CallOptions& options);
  void output(const std::string& name, const Expression& value);

  /// An absent value gives an empty expression.
  Expression wrap(Value value);
  /// Absent where it cannot be lowered without a feed.
  Value valueOf(const Expression& expression);
  TensorInfo infoOf(const Expression& expression);
  /// Its name among the inputs of a node of this graph.
  std::string nameOf(const Expression& expression);
  /// A node without inputs, of the version that the model has of the op's domain.
  onnx::NodeProto nodeOf(const std::string& op);
  const onnx::Opsets& opsets() { return root().opsets_; }

  onnx::GraphProto subgraph() const;
  Model build() const;
  bool isBorrowed() { return !root().base_; }
  size_t nodeCount() const { return added_.nodes.size(); }
  void dropNodesFrom(size_t count) { added_.nodes.resize(count); }

 private:
  struct Known {
    Value value;
    DType dtype;                           ///< a guess, where there is no value
    std::optional<onnx::ValueInfo> map{};  ///< the type of a map, or of a sequence of them

    void declare(const onnx::ValueInfo& output) {
      if (!value && output.hasType) dtype = output.dtype;
      if (output.keys) map = output;
    }
  };

  /// A part that this builder has added.
  struct Call {
    Model model;
    onnx::Part part;
    std::vector<onnx::Message> initializers;
  };

  BuilderGraph& root() { return parent_ ? parent_->root() : *this; }
  Graph& graph();
  const Known* lookUp(const std::string& name) const;
  Expression define(const std::string& name, Known known);
  std::string freshName(std::string_view stem);
  std::string claim(const std::string& name);
  Values lower(const onnx::NodeProto& node);
  void record(const onnx::NodeProto& node, const Values& values);
  void knowInitializer(const std::string& name, const onnx::File& file, TensorInfo info);

  // For calls. All but the last are of the root alone.
  std::vector<onnx::Part> parts() const;
  bool hasPart(const std::string& name) const;
  bool isAnyUnder(const std::string& prefix) const;
  std::string nameFor(const Model& model, bool train) const;
  std::string laterPrefix(const std::string& name) const;
  void addPart(const Model& model, const CalledModel& called);
  void requireSamePart(const Model& model, const CalledModel& called) const;
  NamedExpressions addNodes(const CalledModel& called, const std::string& prefix,
                            const NamedExpressions& inputs);

  std::shared_ptr<BuilderGraph> parent_;
  onnx::GraphProto added_;
  std::map<std::string, Known> tensors_;
  std::set<std::string> results_;               ///< of the added nodes, but for Identity
  std::map<std::string, std::string> renamed_;  ///< a result takes the name of its output

  // Of the root alone.
  std::optional<Model> base_;
  std::unique_ptr<Graph> ownGraph_;
  Graph* graph_ = nullptr;
  onnx::Opsets opsets_;
  std::set<std::string> taken_;
  std::vector<Call> calls_;
  bool neededFeed_ = false;
};

}  // namespace regrad
