#include "task/features.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/element.hpp"
#include "data/conform.hpp"

namespace regrad {
namespace {

bool hasOp(const onnx::NodeProto& node, std::initializer_list<std::string_view> ops) {
  return (node.domain.empty() || node.domain == "ai.onnx.ml") &&
         std::ranges::find(ops, std::string_view(node.op)) != ops.end();
}

/// The words that an encoder lists.
onnx::Names wordsOfEncoder(const onnx::NodeProto& node) {
  if (!hasOp(node, {"OneHotEncoder", "LabelEncoder", "CategoryMapper"})) return {};
  for (const char* name : {"cats_strings", "keys_strings", "classes_strings"}) {
    if (const onnx::AttributeProto* list = node.attribute(name)) return list->strings;
  }
  return {};
}

/// The value that a node looks for, if that is all that it does. skl2onnx tests for a missing word
/// with an encoder of that word alone.
std::optional<std::string> valueTestedBy(const onnx::NodeProto& node) {
  if (node.is("IsNaN")) return "nan";
  const onnx::Names words = wordsOfEncoder(node);
  return node.op == "LabelEncoder" && words.size() == 1 ? std::optional(words[0]) : std::nullopt;
}

std::string valueReplacedBy(const onnx::NodeProto& imputer) {
  if (imputer.attribute("imputed_value_floats") == nullptr) {
    return std::to_string(imputer.integer("replaced_value_int64", 0));
  }
  const onnx::AttributeProto* value = imputer.attribute("replaced_value_float");
  if (value == nullptr || value->reals.empty()) return "0";
  return std::isnan(value->reals[0]) ? "nan" : fmt::to_string(double{value->reals[0]});
}

class FeatureTracer {
 public:
  explicit FeatureTracer(const onnx::File& file) : file_(file) {
    for (const TensorInfo& input : file.inputs()) {
      constexpr int64_t kMostColumns = 1 << 16;
      const int64_t width = input.shape.size() == 2 ? data::rowSize(input).value_or(0) : 0;
      Row& row = rows_[input.name];
      row.isExact = width > 0 && width <= kMostColumns;
      std::vector<Column>& columns = columns_[input.name];
      columns.resize(row.isExact ? width : 1, {.dtype = input.dtype});
      for (Column& column : columns) row.cells.push_back({&column});
    }
    for (const onnx::NodeProto& node : file.graph().nodes) visit(node);
    for (const TensorInfo& output : file.outputs()) expose(output.name);
  }

  std::map<std::string, std::vector<FeatureInfo>> features() const {
    std::map<std::string, std::vector<FeatureInfo>> features;
    for (const auto& [input, columns] : columns_) {
      std::vector<FeatureInfo> all;
      bool isRead = false;
      for (const Column& column : columns) {
        FeatureInfo& info = all.emplace_back(column.info);
        if (column.isExposed) info.missing.reset();
        isRead = isRead || info.missing || !info.categories.empty();
      }
      if (isRead) features[input] = std::move(all);
    }
    return features;
  }

 private:
  struct Column {
    DType dtype;
    FeatureInfo info{};
    bool isExposed = false;  ///< whether a missing value would reach a node that cannot take it
  };
  struct Cell {
    Column* column;
    bool isFilled = false;  ///< whether an imputer lies behind it
  };
  /// The columns that a tensor holds unchanged.
  struct Row {
    std::vector<Cell> cells;
    bool isExact = true;  ///< whether they are its second and last axis, in this order
  };

  void visit(const onnx::NodeProto& node) {
    if (hasOp(node, {"Shape", "Size"}) || valueTestedBy(node)) return;
    if (node.is("Concat")) return join(node);
    const std::optional<std::string> filled = valueFilledBy(node);
    const size_t operand = filled ? 2 : 0;
    for (const std::string& name : node.captures) expose(name);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i != operand) expose(node.inputs[i]);
    }
    if (node.inputs.empty() || !rows_.contains(node.inputs[operand])) return;
    Row row = rows_.at(node.inputs[operand]);

    const auto to = static_cast<DType>(node.is("Cast") ? node.integer("to", 0) : 0);
    if (filled) {
      expect(row, *filled);
      for (Cell& cell : row.cells) cell.isFilled = true;
    } else if (hasOp(node, {"Gather", "ArrayFeatureExtractor"})) {
      row = picked(node, row);
    } else if (hasOp(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split"})) {
      row.isExact = row.isExact && row.cells.size() == 1;
    } else if (!node.is("Identity") && !isFloat(to)) {
      return consume(node, row);
    }
    for (const std::string& output : node.outputs) rows_[output] = row;
  }

  void consume(const onnx::NodeProto& node, const Row& row) {
    if (hasOp(node, {"Imputer"})) return expect(row, valueReplacedBy(node));
    const onnx::Names words = wordsOfEncoder(node);
    if (words.empty()) return expose(node.inputs[0]);
    const bool isOneHot = node.op == "OneHotEncoder";
    const bool isClosed = isOneHot && node.integer("zeros", 1) == 0;
    for (const Cell& cell : row.cells) {
      FeatureInfo& info = cell.column->info;
      if (cell.column->dtype != DType::string) continue;
      info.categories.insert(info.categories.end(), words.begin(), words.end());
      info.is_closed = info.is_closed || isClosed;
    }
    // scikit-learn makes a category of the missing values that it saw, and skl2onnx prints it.
    for (const char* missing : {"", "nan", "None"}) {
      if (std::ranges::count(words, missing) > 0) return expect(row, missing);
    }
    if (isOneHot && !isClosed) return expect(row, "");
    expose(node.inputs[0]);
  }

  /// The value that a node replaces, if it is Where(x is that value, another, x).
  std::optional<std::string> valueFilledBy(const onnx::NodeProto& node) const {
    if (!node.is("Where") || node.inputs.size() != 3) return std::nullopt;
    const onnx::NodeProto* test = file_.producer(node.inputs[0]);
    while (test != nullptr && test->is("Cast") && !test->inputs.empty()) {
      test = file_.producer(test->inputs[0]);
    }
    if (test == nullptr || test->inputs != onnx::Names{node.inputs[2]}) return std::nullopt;
    return valueTestedBy(*test);
  }

  void join(const onnx::NodeProto& concat) {
    Row joined{.cells = {}, .isExact = std::abs(concat.integer("axis", 0)) == 1};
    for (const std::string& name : concat.inputs) {
      const auto part = rows_.find(name);
      joined.isExact = joined.isExact && part != rows_.end() && part->second.isExact;
      if (part == rows_.end()) continue;
      joined.cells.insert(joined.cells.end(), part->second.cells.begin(), part->second.cells.end());
    }
    // Joining a tensor with itself, over and over, would double the list each time.
    constexpr size_t kMostCells = 1 << 20;
    if (joined.cells.size() > kMostCells) {
      for (const std::string& name : concat.inputs) expose(name);
    } else if (!joined.cells.empty() && !concat.outputs.empty()) {
      rows_[concat.outputs[0]] = std::move(joined);
    }
  }

  /// All of the row, where it is not known which columns the node takes.
  Row picked(const onnx::NodeProto& node, const Row& row) const {
    Row any{row.cells, false};
    const bool isAcross = !node.is("Gather") || std::abs(node.integer("axis", 0)) == 1;
    if (!row.isExact || !isAcross || node.inputs.size() != 2) return any;
    const std::string_view name = file_.original(node.inputs[1]);
    if (file_.findInitializer(name) == nullptr) return any;
    const Tensor indices = file_.initializer(name);
    if (!isInteger(indices.dtype()) || indices.shape().size() > 1) return any;
    Row some;
    const int64_t width = std::ssize(row.cells);
    for (int64_t i = 0; i < indices.size(); ++i) {
      const auto index = elementOf<int64_t>(indices, i);
      if (index < -width || index >= width) return any;
      some.cells.push_back(row.cells[(index + width) % width]);
    }
    return some;
  }

  /// A node takes `missing` for a missing value in these columns.
  static void expect(const Row& row, const std::string& missing) {
    for (const auto& [column, isFilled] : row.cells) {
      if (isFilled) continue;
      const bool fits = column->dtype == DType::string || isFloat(column->dtype) ||
                        missing.find_first_not_of("-0123456789") == std::string::npos;
      if (!fits || column->info.missing.value_or(missing) != missing) column->isExposed = true;
      column->info.missing = missing;
    }
  }

  void expose(const std::string& tensor) {
    if (!rows_.contains(tensor)) return;
    for (const auto& [column, isFilled] : rows_.at(tensor).cells) {
      if (!isFilled) column->isExposed = true;
    }
  }

  const onnx::File& file_;
  std::map<std::string, std::vector<Column>> columns_;
  std::map<std::string, Row> rows_;
};

}  // namespace

std::map<std::string, std::vector<FeatureInfo>> featuresOfInputs(const onnx::File& file) {
  return FeatureTracer(file).features();
}

}  // namespace regrad
