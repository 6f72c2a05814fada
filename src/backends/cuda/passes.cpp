#include "backends/cuda/passes.hpp"

#include <cstring>
#include <map>
#include <unordered_map>

#include "ops/elementwise.hpp"
#include "ops/folds.hpp"
#include "plan/views.hpp"

namespace regrad::backends::cuda {
namespace {

// Enough threads to fill a large GPU.
constexpr int64_t kManyThreads = 1 << 17;
// Passes of this size move kPack elements at a time, where their layout allows.
constexpr int64_t kLargePass = 1 << 12, kPack = 4;

/// An axis of a pass, with the stride of each input and then of each store.
struct Axis {
  int64_t size;
  Ints strides;
};
using Axes = std::vector<Axis>;

int64_t countOf(const Axes& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

/// The part of a kernel's text that finds, loads and stores the elements. The text depends on which
/// strides are 0 or 1, but on no size.
class Writer {
 public:
  explicit Writer(Pass pass) : pass_(std::move(pass)), arrays_(pass_.inputs) {
    for (const Pass::Store& store : pass_.stores) arrays_.push_back(store.to);
    offsets_.resize(arrays_.size());
    int64_t reach = product(pass_.shape);
    for (const Array& array : arrays_) {
      int64_t extent = 0;
      for (size_t i = 0; i < array.sizes.size(); ++i)
        extent += array.sizes[i] * std::abs(array.strides[i]);
      reach = std::max(reach, extent);
    }
    // A GPU divides 32-bit integers several times as fast. The margin is for the idle threads.
    indexType_ = reach < INT32_MAX / 4 ? "i32" : "i64";
  }

  /// The listed axes of the shape, without those of size 1, and merged where every array allows.
  Axes merged(const Ints& listed) const {
    Axes axes;
    for (const int64_t i : listed) {
      Axis axis{pass_.shape[i], {}};
      if (axis.size == 1) continue;
      for (const Array& array : arrays_) {
        axis.strides.push_back(array.sizes.empty() || array.sizes[i] == 1 ? 0 : array.strides[i]);
      }
      const auto follows = [&](int64_t outer, int64_t inner) { return outer == inner * axis.size; };
      if (!axes.empty() && std::ranges::equal(axes.back().strides, axis.strides, follows)) {
        axis.size *= axes.back().size;
        axes.pop_back();
      }
      axes.push_back(std::move(axis));
    }
    return axes;
  }

  /// Whether each array that is consecutive along the last axis has aligned packs there.
  bool canPack(const Axes& axes) const {
    if (axes.empty() || axes.back().size % kPack != 0) return false;
    for (size_t k = 0; k < arrays_.size(); ++k) {
      if (axes.back().strides[k] != 1) continue;
      if (arrays_[k].at.offset % bytesOf(arrays_[k].dtype, kPack) != 0) return false;
      for (const Axis& axis : std::span(axes).first(axes.size() - 1)) {
        if (axis.strides[k] % kPack != 0) return false;
      }
    }
    return true;
  }

  std::string add(Argument argument) {
    pass_.arguments.push_back(std::move(argument));
    return fmt::format("a{}", pass_.arguments.size() - 1);
  }
  std::string index(int64_t value) { return add({indexType_, {value}}); }
  std::string times(const std::string& name, int64_t stride) {
    return stride == 0 ? "" : " + " + name + (stride == 1 ? "" : " * " + index(stride));
  }

  /// Splits the variable `position` into an index for each axis, which then move the arrays.
  std::string locate(const std::string& position, const Axes& axes) {
    std::string text;
    std::string rest = position;
    for (size_t i = axes.size(); i-- > 0;) {
      const std::string name = i > 0 ? fmt::format("{}{}", position, i) : rest;
      if (i > 0) {
        text += fmt::format("const I {0} = {1} % {2}, {0}s = {1} / {2};\n", name, rest,
                            index(axes[i].size));
        rest = name + "s";
      }
      for (size_t k = 0; k < arrays_.size(); ++k) offsets_[k] += times(name, axes[i].strides[k]);
    }
    return text;
  }

  /// The statements for one element, or for a pack of them along `last`. All loads come before any
  /// store, since a result may overwrite an operand.
  std::string visit(const Axis* last, const std::string& more = "") {
    std::string before, loads, stores, after;
    for (size_t k = 0; k < arrays_.size(); ++k) {
      const bool isInput = k < pass_.inputs.size();
      const std::string_view type = typeName(arrays_[k].dtype);
      const std::string start =
          add(isInput ? Argument::reading(arrays_[k]) : Argument::writing(arrays_[k]));
      std::string element;
      if (last != nullptr && last->strides[k] == 1) {
        const std::string pack = fmt::format("Pack<{}, {}>", type, kPack);
        const std::string place =
            fmt::format("*({}{}*)({} + (0{}))", isInput ? "const " : "", pack, start, offsets_[k]);
        before += fmt::format("{} p{}{};\n", pack, k, isInput ? " = " + place : "");
        if (!isInput) after += fmt::format("{} = p{};\n", place, k);
        element = fmt::format("p{}.at[j]", k);
      } else {
        element = fmt::format("{}[0{}{}]", start, offsets_[k],
                              last != nullptr ? times("j", last->strides[k]) : "");
      }
      if (isInput) {
        loads += fmt::format("const {} x{} = {};\n", type, k, element);
      } else {
        stores += fmt::format("{} = {};\n", element, pass_.stores[k - pass_.inputs.size()].value);
      }
    }
    std::string text = loads + pass_.code + stores + more;
    if (last == nullptr) return text;
    return fmt::format("{}#pragma unroll\nfor (int j = 0; j < {}; ++j) {{\n{}}}\n{}", before, kPack,
                       text, after);
  }

  void launch(Work& work, const std::string& body, int64_t threads) {
    work.launch(pass_.name, "scalars", fmt::format("using I = {};\n{}", indexType_, body),
                std::move(pass_.arguments), threads);
  }

 private:
  Pass pass_;
  std::vector<Array> arrays_;
  std::vector<std::string> offsets_;  ///< of each array, as a sum that lacks its first term
  std::string indexType_;
};

DType wideType(DType dtype) {
  if (isFloat(dtype)) return dtype == DType::float64 ? dtype : DType::float32;
  return dtype == DType::uint64 ? dtype : DType::int64;
}

/// What `function` leaves the values of `dtype` unchanged with.
std::string neutral(Scalar function, DType dtype) {
  if (function == Scalar::add || function == Scalar::mul)
    return function == Scalar::add ? "0" : "1";
  if (isFloat(dtype)) return function == Scalar::min ? "infinity()" : "-infinity()";
  const int bits = dtype == DType::boolean ? 1 : bitsOf(dtype) - (isSigned(dtype) ? 1 : 0);
  const uint64_t greatest = ~uint64_t{0} >> (64 - bits);
  return fmt::format("{:#x}ULL", function == Scalar::min ? greatest
                                 : isSigned(dtype)       ? ~greatest
                                                         : 0);
}

// A team folds one part of the elements of one result. With several parts, a second pass folds what
// the teams made, so that the order of a sum depends on the shape alone.
void fold(Work& work, Pass pass, const Ints& axes, Scalar function,
          const std::vector<Pass::Store>& folds, bool maySplit) {
  Ints others;
  bool interleaved = false;
  for (int64_t axis = 0; axis < std::ssize(pass.shape); ++axis) {
    if (!contains(axes, axis)) others.push_back(axis);
    if (pass.shape[axis] != 1) interleaved = !contains(axes, axis);
  }
  Writer writer(std::move(pass));
  const Axes kept = writer.merged(others), folded = writer.merged(axes);
  const int64_t items = countOf(kept), length = countOf(folded);
  if (items == 0) return;
  const int64_t lanes = lanesFor(items, length, interleaved);
  const int64_t parts =
      maySplit
          ? std::max<int64_t>(std::min(kManyThreads / (items * lanes), length / (lanes * 16)), 1)
          : 1;

  const std::string_view name = ops::primitiveOf(function).name;
  std::vector<Array> targets;
  std::string start, step, end;
  for (size_t i = 0; i < folds.size(); ++i) {
    const DType dtype = folds[i].to.dtype, wide = wideType(dtype);
    targets.push_back(parts > 1 ? work.scratch(wide, {parts, items}) : folds[i].to);
    start += fmt::format("{0} s{1} = {0}({2});\n", typeName(wide), i, neutral(function, dtype));
    step += fmt::format("s{0} = op_{1}(s{0}, wide({2}));\n", i, name, folds[i].value);
    end += fmt::format("s{0} = team.fold(s{0}, []({1} a, {1} b) {{ return op_{2}(a, b); }});\n", i,
                       typeName(wide), name);
    end += fmt::format("if (isBusy && team.lane == 0) {}[team.item] = as<{}>(s{});\n",
                       writer.add(Argument::writing(targets[i])), typeName(targets[i].dtype), i);
  }
  std::string body = fmt::format("const Team team({}, {});\n", writer.index(lanes), interleaved);
  body += fmt::format("const bool isBusy = team.item < {};\n", writer.index(items * parts));
  body += fmt::format("const I item = I(team.item) % {0}, part = I(team.item) / {0};\n",
                      writer.index(items));
  body += fmt::format("const I share = {}, first = isBusy ? part * share : 0;\n",
                      writer.index(ceilDiv(length, parts)));
  body += fmt::format("const I end = isBusy ? op_min<I>(first + share, {}) : 0;\n",
                      writer.index(length));
  body += writer.locate("item", kept) + start;
  body += "for (I i = first + team.lane; i < end; i += team.size) {\n" + writer.locate("i", folded);
  body += writer.visit(nullptr, step) + "}\n" + end;
  writer.launch(work, body, items * parts * lanes);

  if (parts == 1) return;
  Pass second{"fold_parts", {parts, items}, targets};
  std::vector<Pass::Store> totals = folds;
  for (size_t i = 0; i < totals.size(); ++i) totals[i].value = fmt::format("x{}", i);
  fold(work, std::move(second), {0}, function, totals, false);
}

/// Writes the element-wise nodes of a step as statements. Each result is rounded to its type, so
/// that fusing changes no bit.
class Translator {
 public:
  Translator(Work& work, const plan::Step& step) : work_(work) {
    const Node& last = *step.nodes.back();
    pass.name = fmt::format("fused_{}", last.op().name);
    pass.shape = (last.is(ops::kSum) ? last.input(0) : last.output()).sizes();
    for (const plan::Placed& input : step.inputs) {
      names_[input.value] = fmt::format("x{}", pass.inputs.size());
      pass.inputs.emplace_back(input);
    }
    for (const Node* node : step.nodes) {
      const std::string name =
          node->is(ops::kSum) ? nameOf(node->input(0)) : fmt::format("v{}", names_.size());
      if (!node->is(ops::kSum)) {
        const std::string value = expression(*node);
        pass.code += fmt::format("const {} {} = {};\n", typeName(node->dtype()), name, value);
      }
      names_[node->output()] = name;
    }
  }

  /// That of a sum is its operand's.
  std::string nameOf(Value value) {
    if (const auto found = names_.find(value); found != names_.end()) return found->second;
    int64_t bits = 0;
    std::memcpy(&bits, value.constant()->data(), bytesOf(value.dtype()));
    return names_[value] = take({std::string(typeName(value.dtype())), {bits}});
  }

  Pass pass;

 private:
  std::string take(Argument argument) {
    pass.arguments.push_back(std::move(argument));
    return fmt::format("a{}", pass.arguments.size() - 1);
  }

  std::string expression(const Node& node) {
    using enum Scalar;
    const Scalar function = *node.op().scalar;
    std::string operands;
    for (const Value input : node.inputs()) {
      if (!operands.empty()) operands += ", ";
      operands += function == select ? nameOf(input) : "wide(" + nameOf(input) + ")";
    }
    if (function == select) return "op_select(" + operands + ")";
    if (function == bitNot && node.dtype() == DType::boolean)
      return "as<Bool>(1 - " + operands + ")";
    if ((function == div || function == fmod || function == mod) && !isFloat(node.dtype())) {
      const auto [fault, code] =
          work_.alarm({node.origin(), [](uint64_t) { return "integer division by zero"; }});
      const std::string first = take(fault), second = take(code);
      pass.code += fmt::format("if (wide({}) == 0) report({}, {}, 0);\n", nameOf(node.input(1)),
                               first, second);
    }
    return fmt::format("as<{}>(op_{}({}))", typeName(node.dtype()), node.op().name, operands);
  }

  Work& work_;
  std::unordered_map<Value, std::string> names_;
};

}  // namespace

void addPass(Work& work, Pass pass) {
  const int64_t count = product(pass.shape);
  if (count == 0) return;
  const Ints all = sequence(0, std::ssize(pass.shape));
  Writer writer(std::move(pass));
  Axes axes = writer.merged(all);
  std::optional<Axis> packed;
  if (count >= kLargePass && writer.canPack(axes)) {
    packed = axes.back();
    axes.back().size /= kPack;
    for (int64_t& stride : axes.back().strides) stride *= kPack;
  }
  std::string body = fmt::format("const I i = threadNumber();\nif (i >= {}) return;\n",
                                 writer.index(countOf(axes)));
  body += writer.locate("i", axes);
  body += writer.visit(packed ? &*packed : nullptr);
  writer.launch(work, body, countOf(axes));
}

void addFoldingPass(Work& work, Pass pass, const Ints& axes, Scalar function,
                    const std::vector<Pass::Store>& folds) {
  fold(work, std::move(pass), axes, function, folds, true);
}

void addCopy(Work& work, Array to, Array from) {
  if (plan::isDense(to.sizes, to.strides) && plan::isDense(from.sizes, from.strides)) {
    return work.copyBytes(to.at, from.at, bytesOf(to.dtype, to.count()));
  }
  to.dtype = from.dtype = bitsLike(to.dtype);
  addPass(work, {.name = "copy", .shape = to.sizes, .inputs = {from}, .stores = {{to, "x0"}}});
}

bool isFusible(const Node& node) {
  if (node.is(ops::kSum)) return isComputable(node.dtype());
  if (!node.op().scalar || node.dtype() == DType::string) return false;
  return deviceSource("scalars.cuh").find(fmt::format(" op_{}(", node.op().name)) !=
         std::string_view::npos;
}

// Sums along different axes need a pass each. The last pass stores the other results, and so alone
// may overwrite an operand.
void addFused(Work& work, const plan::Step& step) {
  Translator translator(work, step);
  std::map<Ints, std::vector<Pass::Store>> sums;
  std::vector<Pass::Store> stores;
  for (const plan::Placed& output : step.outputs) {
    (output.value.is(ops::kSum) ? sums[output.value.node().ints("axes")] : stores)
        .push_back({output, translator.nameOf(output.value)});
  }
  Pass& pass = translator.pass;
  for (size_t left = sums.size(); const auto& [axes, folds] : sums) {
    if (--left == 0) pass.stores = stores;
    addFoldingPass(work, pass, axes, Scalar::add, folds);
  }
  if (!sums.empty()) return;
  pass.stores = stores;
  addPass(work, std::move(pass));
}

}  // namespace regrad::backends::cuda
