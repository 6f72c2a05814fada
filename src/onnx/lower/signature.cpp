#include "onnx/lower/signature.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "ops/containers.hpp"

namespace regrad::onnx {
namespace {

template <class... Types>
constexpr uint32_t setOf(Types... dtypes) {
  return ((uint32_t{1} << static_cast<int>(dtypes)) | ...);
}

using enum DType;
constexpr uint32_t kFloats = setOf(float16, float32, float64);
constexpr uint32_t kSigned = setOf(int8, int16, int32, int64);
constexpr uint32_t kUnsigned = setOf(uint8, uint16, uint32, uint64);

// No group but its own holds bfloat16, which came to each op in a different opset.
constexpr std::pair<std::string_view, uint32_t> kGroups[] = {
    {"floats", kFloats},
    {"bf16", setOf(bfloat16)},
    {"float8s", setOf(float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz)},
    {"narrow", ~uint32_t{0} >> 3 >> static_cast<int>(float8_e4m3fn)
                                        << static_cast<int>(float8_e4m3fn)},
    {"index", setOf(int32, int64)},
    {"wide", setOf(int32, int64, uint32, uint64)},
    {"signed", kSigned},
    {"unsigned", kUnsigned},
    {"integers", kSigned | kUnsigned},
    {"numbers", kFloats | kSigned | kUnsigned},
    {"all", kFloats | kSigned | kUnsigned | setOf(boolean)},
};

// In the order of AttributeProto's numbers.
constexpr std::string_view kAttributeKinds[] = {
    "undefined", "float",   "int",     "string", "tensor",        "graph",          "floats",
    "ints",      "strings", "tensors", "graphs", "sparse_tensor", "sparse_tensors", "type_proto"};

std::string_view kindOf(const AttributeProto& attribute) {
  const auto code = static_cast<size_t>(attribute.type);
  return code < std::size(kAttributeKinds) ? kAttributeKinds[code] : "something else";
}

std::string_view kindOf(Value value) {
  return ops::isContainer(value) ? value.node().op().name : "tensor";
}

uint32_t namedTypes(std::string_view name) {
  for (const auto& [group, members] : kGroups) {
    if (group == name) return members;
  }
  for (int code = 1; const std::optional<DType> dtype = dtypeFromCode(code); ++code) {
    if (dtype_name(*dtype) == name) return setOf(*dtype);
  }
  fail("a signature names the unknown type '{}'", name);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  parts.push_back(text);
  return parts;
}

int64_t numberIn(std::string_view digits) {
  int64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

}  // namespace

Signature::Word::Word(std::string_view text) {
  if (const size_t at = text.find_first_of("@<"); at != std::string_view::npos) {
    (text[at] == '@' ? versions.since : versions.until) = numberIn(text.substr(at + 1));
    text = text.substr(0, at);
  }
  if (text.find_first_of("?*!") != std::string_view::npos) {
    mark = text.back();
    text.remove_suffix(1);
  }
  const std::vector<std::string_view> parts = split(text, ":");
  name = parts.front();
  kind = parts.back();
}

Signature::Words Signature::wordsOf(std::string_view text) {
  Words words;
  for (const std::string_view word : split(text, " ")) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

Signature::Signature(std::string_view operands, std::string_view attributes)
    : attributes_(wordsOf(attributes)) {
  const std::vector<std::string_view> clauses = split(operands, "| ");
  const std::vector<std::string_view> sides = split(clauses[0], "-> ");
  inputs_ = wordsOf(sides[0]);
  if (sides.size() > 1) mostOutputs_ = sides[1].starts_with('*') ? SIZE_MAX : numberIn(sides[1]);
  for (size_t i = 1; i < clauses.size(); ++i) {
    const std::vector<std::string_view> definition = split(clauses[i], ":");
    variables_.emplace_back(definition[0], wordsOf(definition[1]));
  }
}

Signature::TypeSet Signature::typesOf(std::string_view name, int64_t opset) const {
  for (const auto& [variable, words] : variables_) {
    if (variable != name) continue;
    TypeSet types;
    for (const Word& word : words) {
      if (word.versions.contain(opset)) types |= namedTypes(word.name);
    }
    return types;
  }
  return namedTypes(name);
}

void Signature::checkType(std::string_view name, DType dtype, int64_t opset,
                          std::string_view what) const {
  const TypeSet types = typesOf(name, opset);
  if (types[static_cast<size_t>(dtype)]) return;
  std::string allowed;
  for (size_t code = 1; code < types.size(); ++code) {
    if (!types[code]) continue;
    allowed += allowed.empty() ? "" : ", ";
    allowed += dtype_name(static_cast<DType>(code));
  }
  fail("{} is {}, but opset {} allows only {}", what, dtype_name(dtype), opset, allowed);
}

bool Signature::takes(const NodeProto& node, size_t i, DType dtype) const {
  std::string_view name = "any";
  for (size_t place = 0; const Word& word : inputs_) {
    if (word.versions.contain(node.opset) && place++ <= i) name = word.name;
  }
  return name == "any" || name == "sequence" || name == "map" ||
         typesOf(name, node.opset)[static_cast<size_t>(dtype)];
}

bool Signature::offers(const NodeProto& node, std::string_view attribute, DType dtype) const {
  const auto isIt = [&](const Word& word) {
    return word.name == attribute && word.versions.contain(node.opset);
  };
  const auto limitsIt = [&](const auto& variable) { return variable.first == attribute; };
  return std::ranges::any_of(attributes_, isIt) &&
         (std::ranges::none_of(variables_, limitsIt) ||
          typesOf(attribute, node.opset)[static_cast<size_t>(dtype)]);
}

void Signature::checkInputs(const NodeProto& node, const Values& inputs) const {
  std::vector<const Word*> words;
  for (const Word& word : inputs_) {
    if (word.versions.contain(node.opset)) words.push_back(&word);
  }
  const bool variadic = !words.empty() && words.back()->mark == '*';
  require(variadic || inputs.size() <= words.size(),
          "it has {} inputs, but takes at most {} in opset {}", inputs.size(), words.size(),
          node.opset);

  std::map<std::string_view, size_t> firstOfVariable;
  for (size_t i = 0; i < std::max(inputs.size(), words.size()); ++i) {
    const Word& word = *words[std::min(i, words.size() - 1)];
    if (i >= inputs.size() || !inputs[i]) {
      // Where any number may follow others, that may be none.
      const bool mayLack = word.mark == '?' || (word.mark == '*' && i > 0 && i >= inputs.size());
      require(mayLack, "input {} is required, but is missing", i);
      continue;
    }
    if (word.name == "any") continue;
    require(
        kindOf(inputs[i]) == (word.name == "sequence" || word.name == "map" ? word.name : "tensor"),
        "input {} ('{}') is of the wrong kind: {}", i, node.inputs[i], kindOf(inputs[i]));
    if (ops::isContainer(inputs[i])) continue;
    const DType dtype = inputs[i].dtype();
    checkType(word.name, dtype, node.opset, fmt::format("input {} ('{}')", i, node.inputs[i]));
    if (word.name.size() > 1) continue;
    const size_t first = firstOfVariable.emplace(word.name, i).first->second;
    require(inputs[first].dtype() == dtype,
            "inputs {} ('{}') and {} ('{}') must have one type, but are {} and {}", first,
            node.inputs[first], i, node.inputs[i], dtype_name(inputs[first].dtype()),
            dtype_name(dtype));
  }
}

void Signature::checkAttributes(const NodeProto& node) const {
  for (const AttributeProto& attribute : node.attributes) {
    // Tools keep notes in attributes named __x, and consumed_inputs was a hint about memory.
    if (attribute.name.starts_with("__")) continue;
    if (attribute.name == "consumed_inputs" && node.opset < 6) continue;
    const auto word = std::ranges::find_if(attributes_, [&](const Word& known) {
      return known.name == attribute.name && known.versions.contain(node.opset);
    });
    if (word == attributes_.end()) {
      Names known;
      for (const Word& other : attributes_) {
        if (other.versions.contain(node.opset)) known.emplace_back(other.name);
      }
      fail("opset {} has no attribute '{}' for it; it has {}", node.opset, attribute.name,
           quotedList(known));
    }
    require(attribute.reference.empty(), "attribute '{}' refers to a function, but is in none",
            attribute.name);
    require(kindOf(attribute) == word->kind, "attribute '{}' must be {}, not {}", attribute.name,
            word->kind, kindOf(attribute));
    require(node.attribute(attribute.name) == &attribute, "attribute '{}' is given twice",
            attribute.name);
  }
  for (const Word& word : attributes_) {
    if (word.mark != '!' || !word.versions.contain(node.opset)) continue;
    require(node.attribute(word.name) != nullptr, "attribute '{}' is required, but is missing",
            word.name);
  }
}

void Signature::check(const NodeProto& node, const Values& inputs) const {
  checkInputs(node, inputs);
  checkAttributes(node);
  require(!node.outputs.empty(), "it has no output");
  require(node.outputs.size() <= mostOutputs_, "it has {} outputs, but makes at most {}",
          node.outputs.size(), mostOutputs_);
}

}  // namespace regrad::onnx
