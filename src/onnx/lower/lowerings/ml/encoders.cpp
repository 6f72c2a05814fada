#include "onnx/lower/lowerings/ml/scores.hpp"
#include "onnx/lower/lowerings/vocabulary.hpp"

// Between categories, maps and tensors.

namespace regrad::onnx {
namespace {

Tensor defaultOf(const OnnxNode& node, DType dtype) {
  if (node.has("default_tensor")) return node.tensor("default_tensor");
  if (dtype == DType::string) {
    return listOf(node.has("default_string") ? node.texts("default_string") : Names{"_Unused"});
  }
  const Value number = isFloat(dtype)
                           ? node.graph().scalar(node.real("default_float", -0.0F), dtype)
                           : node.graph().scalar(Dim(node.integer("default_int64", -1)));
  return *cast(number, dtype).constant();
}

/// From strings to integers or back, whichever the input holds.
Value translated(const OnnxNode& node, const Names& strings, const Ints& integers) {
  Tensor keys = listOf(strings), values = listOf(integers);
  if (node.input(0).dtype() != DType::string) std::swap(keys, values);
  return lookUp(node.input(0), keys, values, defaultOf(node, values.dtype()));
}

Value categoryMapper(const OnnxNode& node) {
  return translated(node, node.texts("cats_strings"), node.ints("cats_int64s"));
}

Value classNumbers(const OnnxNode& node) {
  const Names classes = node.texts("classes_strings");
  return translated(node, classes, sequence(0, std::ssize(classes)));
}

/// The one attribute whose name begins with `prefix`, of whichever type.
Tensor listNamed(const OnnxNode& node, std::string_view prefix) {
  std::vector<Tensor> lists;
  for (const AttributeProto& attribute : node.proto().attributes) {
    if (!attribute.name.starts_with(prefix)) continue;
    switch (attribute.type) {
      case AttributeType::reals: lists.push_back(listOf(attribute.reals)); break;
      case AttributeType::integers: lists.push_back(listOf(attribute.integers)); break;
      case AttributeType::strings: lists.push_back(listOf(attribute.strings)); break;
      default: lists.push_back(node.tensor(attribute.name));
    }
  }
  require(lists.size() == 1, "it needs one attribute '{}*', but has {}", prefix, lists.size());
  return lists[0];
}

Value labelEncoder(const OnnxNode& node) {
  const Tensor values = listNamed(node, "values_");
  return lookUp(node.input(0), listNamed(node, "keys_"), values, defaultOf(node, values.dtype()));
}

Value oneHotEncoder(const OnnxNode& node) {
  const Tensor categories = listNamed(node, "cats_");
  Value hot = positionsIn(categories, node.input(0));
  if (!node.flag("zeros", true)) hot = check(hot, hot >= 0, "the input has an unknown category");
  return cast(equal(unsqueeze(hot, {-1}), iota(node.graph(), categories.size())), DType::float32);
}

/// One row of `size` elements, with `values` at `positions` and `fill` elsewhere. A position of -1
/// goes to a spare element at the end.
Value denseRow(Value positions, Value values, int64_t size, Value fill) {
  const Value row = overwrite(broadcast(fill, {Dim(size) + 1}), positions, values, 0);
  return withRank(sliceAxis(row, 0, 0, size), 2);
}

Value dictVectorizer(const OnnxNode& node) {
  const Value keys = node.input(0).operand(0), values = node.input(0).operand(1);
  const Tensor vocabulary = node.has("string_vocabulary") ? listOf(node.texts("string_vocabulary"))
                                                          : listOf(node.ints("int64_vocabulary"));
  // An empty map may come with keys of any type.
  if (keys.dtype() != vocabulary.dtype() && keys.dim(0).get() == 0) {
    return broadcast(zeroLike(values), {1, vocabulary.size()});
  }
  return denseRow(positionsIn(vocabulary, keys), values, vocabulary.size(), zeroLike(values));
}

/// By the lowering of Cast, which also reads and writes strings.
Value castByOp(const OnnxNode& node, Value x, DType to) {
  const AttributeProto type{
      .name = "to", .type = AttributeType::integer, .integers = {static_cast<int64_t>(to)}};
  const NodeProto proto{
      .op = "Cast", .opset = 13, .inputs = {"values"}, .outputs = {"cast"}, .attributes = {type}};
  const Registration& row = *findOp(proto);
  return row.lower(OnnxNode(proto, row.signature, {x}, node.context()))[0];
}

Value castMap(const OnnxNode& node) {
  const Value keys = node.input(0).operand(0);
  require(keys.dtype() == DType::int64, "the keys must be int64, not {}", dtype_name(keys.dtype()));
  const DType to = std::array{DType::float32, DType::string, DType::int64}.at(
      node.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"}));
  const Value values = castByOp(node, node.input(0).operand(1), to);
  if (node.choice("map_form", {"DENSE", "SPARSE"}) == 0) {
    return withRank(take(values, argSort(keys, 0, false, keys.dim(0)), 0), 2);
  }
  const int64_t size = node.integer("max_map", 1);
  require(size > 0, "max_map must be positive, not {}", size);
  const Value positions = check(keys, keys >= 0, "the key {} is negative");
  const Value zero = castByOp(node, node.graph().scalar(0, DType::float32), to);
  return denseRow(select(positions < size, positions, -1), values, size, zero);
}

Value zipMap(const OnnxNode& node) {
  const Value labels = classLabels(node, "classlabels_int64s");
  const Value rows = featureRows(node);
  return mapRowsOf(labels, expectShape(rows, {rows.dim(0), labels.dim(0)}, "the input"));
}

constexpr Op kOps[] = {
    {"ai.onnx.ml.CategoryMapper", 1, categoryMapper, "T | T: int64 string",
     "cats_int64s:ints cats_strings:strings default_int64:int default_string:string"},
    {"ai.onnx.ml.LabelEncoder",
     {1, 2},
     classNumbers,
     "T | T: int64 string",
     "classes_strings:strings default_int64:int default_string:string"},
    {"ai.onnx.ml.LabelEncoder", 2, labelEncoder,
     "T | T: float32 int64 string float64@4 int16@4 int32@4",
     "keys_floats:floats keys_int64s:ints keys_strings:strings keys_tensor:tensor@4 "
     "values_floats:floats values_int64s:ints values_strings:strings values_tensor:tensor@4 "
     "default_float:float default_int64:int default_string:string default_tensor:tensor@4"},
    {"ai.onnx.ml.OneHotEncoder", 1, oneHotEncoder, "T | T: float32 float64 index string",
     "cats_int64s:ints cats_strings:strings zeros:int"},
    {"ai.onnx.ml.DictVectorizer", 1, dictVectorizer, "map",
     "int64_vocabulary:ints string_vocabulary:strings"},
    {"ai.onnx.ml.CastMap", 1, castMap, "map", "cast_to:string map_form:string max_map:int"},
    {"ai.onnx.ml.ZipMap", 1, zipMap, "float32",
     "classlabels_int64s:ints classlabels_strings:strings"},
};

}  // namespace

OpTable encoderOps() { return kOps; }

}  // namespace regrad::onnx
