#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "onnx/edit/uses.hpp"

namespace regrad::onnx {

/// What PyTorch's dynamo exporter leaves in metadata_props: the module's parameters and buffers,
/// what each constant was folded from, and the call that each node was made for.
class ExportRecord {
 public:
  /// What a tensor was before the export.
  struct Source {
    enum Kind { unknown, parameter, buffer, constant };
    Kind kind = unknown;
    std::string name{};

    bool operator==(const Source&) const = default;
  };

  explicit ExportRecord(const File& file);

  bool exists() const { return !kinds_.empty(); }
  /// Of an initializer. One that was folded from a parameter counts as that parameter.
  Source of(const std::string& tensor) const;
  bool isFolded(const std::string& tensor) const { return folded_.contains(tensor); }
  /// Whether it is all of its source, and no slice of that.
  bool isWhole(const std::string& tensor) const {
    return !isFolded(tensor) || folded_.at(tensor).size() == 1;
  }
  /// What each of the uses of an initializer read, before the exporter merged equal tensors.
  std::vector<Source> readBy(const std::string& tensor, const std::vector<Use>& uses) const;
  /// Whether the use is of a tensor that the exporter wrote itself, to spell out a call.
  bool readsLiteral(const Use& use) const;

  /// The parameter that the call behind this layer added, where the layer has no bias; or "".
  std::string omittedBias(const NodeProto& layer, const Uses& uses) const;
  /// The name of the result that `use` read, where that was an equal of what it reads; or "".
  std::string omittedResult(const Use& use) const;
  /// By input, the parameters and buffers of the nearest module that is like the node's, and that
  /// has left no trace in the graph. Empty if there is none, other than those in `taken`.
  std::map<size_t, std::string> omittedTwin(const NodeProto& node,
                                            const std::set<std::string>& taken) const;

 private:
  /// A node of the exported program.
  struct Call {
    std::string target;
    Names arguments;  ///< the tensors, in order, with "" for None
    Names mentions;   ///< those, and the ones in lists and keywords
    std::string module;
  };

  void readSignature(std::string_view text);
  void readNodes(const Message& graph);
  const Call* callOf(const Use& use) const;
  std::string argumentOf(const Call& call, const Use& use) const;
  /// Whether no initializer holds the parameter or buffer, in any form.
  bool isLost(const std::string& name) const;
  /// Whether no call mentions it either.
  bool isTraceless(const std::string& name) const;
  /// The parameter, and the traceless ones whose names differ from it only in numbers, in order.
  Names clonesOf(const std::string& parameter) const;
  /// The lost parameters of the call's module that no node mentions, as they were folded first.
  Names foldedAway(const Call& call, bool areAdded) const;

  const File& file_;
  std::map<std::string, Source::Kind> kinds_;
  std::map<std::string, std::string> placeholders_;  ///< the name in the module, by that in calls
  std::map<std::string, Names> folded_;
  std::map<std::string, Call> calls_;  ///< by the node's first output
  std::set<std::string> ingredients_, mentioned_;
  bool hasSignature_ = false;
};

}  // namespace regrad::onnx
