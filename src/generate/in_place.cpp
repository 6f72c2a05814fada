#include "generate/in_place.hpp"

#include <map>

#include "generate/fixed_shapes.hpp"
#include "ops/attention.hpp"
#include "ops/cache.hpp"
#include "patterns/match.hpp"

namespace regrad::generate {
namespace {

using namespace ops;

bool changesNoNumber(Value x) {
  return x.is(kExpectShape) || x.is(kTag) ||
         (isScalar(x, Scalar::cast) && x.dtype() == DType::float32 && isHalf(x.operand(0).dtype()));
}

bool rearranges(Value x) { return x.is(kReshape) || x.is(kTranspose) || x.is(kBroadcast); }

/// The value that `x` is a view of. `steps` gets the nodes that move its elements, the last first,
/// and `factors` the single numbers that multiply them.
Value behindViews(Value x, std::vector<const Node*>& steps, Values& factors) {
  const auto scaled = [&](Value rest, Value factor) {
    if (countOf(factor.shape()) != 1 || rest.rank() == 0) return Value();
    factors.push_back(cast(reshape(factor, {}), DType::float32));
    return rest;
  };
  for (;;) {
    if (rearranges(x)) steps.push_back(&x.node());
    const Value before = rearranges(x) || changesNoNumber(x)
                             ? x.operand(0)
                             : rewrites::eitherWay(Scalar::mul, x, scaled);
    if (!before) return x;
    x = before;
  }
}

/// SinkTranspose may have turned a past to suit its new rows. This turns the rows instead.
Replacement withPastAsItIs(const Node& node, const std::vector<GrowingTensor>& tensors) {
  if (node.inputs().empty() || !node.input(0).is(kTranspose)) return std::nullopt;
  const Value plain = node.input(0).operand(0);
  const Ints& perm = node.input(0).node().ints("perm");
  if (node.is(kTranspose)) return transpose(plain, permuted(perm, node.ints("perm")));
  if (!node.is(kConcat) || node.inputs().size() != 2 ||
      std::ranges::count(tensors, plain, &GrowingTensor::past) == 0)
    return std::nullopt;
  const Value rows = transpose(node.input(1), inverse(perm));
  return transpose(concat({plain, rows}, perm[node.integer("axis")]), perm);
}

/// [tokens, heads, width], from a tensor whose tokens lie on `axis`.
Value byToken(Value x, int64_t axis, Dim heads, Dim width) {
  return reshape(moveAxis(x, axis, 0), {x.dim(axis), heads, width});
}

/// In memory of its own. As a view, a result would keep all of its layer's projection to the end.
Value apart(Value rows, DType dtype) {
  if (rows.dtype() != dtype) return cast(rows, dtype);
  return reshape(make(kConcat, {flatten(rows, 1)}, {{"axis", int64_t{0}}}), rows.shape());
}

/// The heads of `joined`, if `steps` make of it [1, tokens, a multiple of those heads, width] by
/// repeating each. Exporters have many ways to say that, so it is tried on a numbered tensor.
std::optional<int64_t> headsBehind(Value joined, int64_t axis,
                                   const std::vector<const Node*>& steps, Probe& probe) {
  const std::optional<Ints> sizes = probe(joined.shape());
  if (!sizes || (*sizes)[axis] != probe.total()) return std::nullopt;
  Graph graph;
  const Value numbered = reshape(iota(graph, product(*sizes)), shapeOf(*sizes));
  Value x = numbered;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const std::optional<Ints> dims = probe((*step)->dims());
    if (!dims) return std::nullopt;
    x = graph.addLike(**step, {x}, shapeOf(*dims))[0];
  }
  const Ints& read = x.sizes();
  const int64_t row = numbered.count() / probe.total(), width = read[3];
  if (read[0] != 1 || read[1] != probe.total() || width == 0 || row % width != 0)
    return std::nullopt;
  const int64_t heads = row / width;
  if (read[2] % heads != 0) return std::nullopt;
  const Value repeated = broadcast(unsqueeze(byToken(numbered, axis, heads, width), {2}),
                                   {read[1], heads, read[2] / heads, width});
  const std::optional<Tensor> got = evaluate(x), want = evaluate(repeated);
  if (!got || !want || !std::ranges::equal(got->values<int64_t>(), want->values<int64_t>()))
    return std::nullopt;
  return heads;
}

class CacheReader {
 public:
  CacheReader(const std::vector<GrowingTensor>& tensors, const Lengths& lengths, Probes& probes)
      : joined(tensors.size()),
        fresh(tensors.size()),
        layouts(tensors.size()),
        tensors_(tensors),
        lengths_(lengths),
        probes_(probes) {}

  /// Attention whose keys and values are each a past and some new rows.
  Replacement operator()(const Node& node) {
    if (!node.is(kAttention) || node.dtype() == DType::float64) return std::nullopt;
    const std::optional<Read> k = readOf(node.input(1)), v = readOf(node.input(2));
    if (!k || !v || k->heads != v->heads || k->tensor == v->tensor || !v->factors.empty())
      return std::nullopt;
    const auto cacheOf = [&](const Read& x, bool holdsKeys) {
      const CacheLayout layout{holdsKeys, x.heads};
      isConsistent &=
          !fresh[x.tensor] || (layouts[x.tensor] == layout && joined[x.tensor] == x.joined);
      joined[x.tensor] = x.joined;
      fresh[x.tensor] = x.fresh;
      layouts[x.tensor] = layout;
      const Value blocks = tensors_[x.tensor].blocks;
      const Dim width = x.fresh.dim(2);
      return reshape(blocks, {blocks.dim(0), x.heads, holdsKeys ? width : kCacheBlock,
                              holdsKeys ? kCacheBlock : width});
    };
    const auto single = [](Value x) {
      return cast(reshape(x, subShape(x.shape(), 1, 4)), DType::float32);
    };
    const Value keys = cacheOf(*k, true), values = cacheOf(*v, false);
    const Value held =
        checkedHeld(checkedHeld(node.graph().scalar(lengths_.held), k->start), v->start);
    Value& mask = masks_[node.input(3)];
    if (!mask) mask = single(withCapacity(node.input(3), keys.dim(0) * kCacheBlock, probes_));
    Value q = single(node.input(0));
    for (const Value factor : k->factors) q = q * factor;
    const Value y = make(kCachedAttention,
                         {q, cast(k->fresh, DType::float32), cast(v->fresh, DType::float32), keys,
                          values, held, mask},
                         {{"scale", node.real("scale")}});
    return reshape(cast(y, node.dtype()), node.shape());
  }

  // For each tensor that attention reads: its past with the new rows, those rows, and its layout.
  Values joined, fresh;
  std::vector<CacheLayout> layouts;
  bool isConsistent = true;  ///< whether all that read one tensor read it alike

 private:
  struct Read {
    size_t tensor;
    int64_t heads;
    Value joined;
    Value fresh;  ///< in the type of the cache
    Value start;  ///< where the model says that the new rows go, if it does
    Values factors;
  };

  std::optional<Read> readOf(Value x) {
    std::vector<const Node*> steps;
    Values factors;
    const Value whole = behindViews(x, steps, factors);
    const bool isConcat = whole.is(kConcat) && whole.node().inputs().size() == 2;
    if (!isConcat && !whole.is(kAppendRows)) return std::nullopt;
    const int64_t axis = isConcat ? whole.node().integer("axis") : 2;
    const auto tensor = std::ranges::find(tensors_, whole.operand(0), &GrowingTensor::past);
    if (tensor == tensors_.end() || tensor->axis != axis) return std::nullopt;
    const Value start = isConcat ? Value() : whole.operand(2);
    if (start && !isHeld(start)) return std::nullopt;

    // The layers of a model share their forms.
    std::vector<const Form*> forms = {&whole.node().form()};
    for (const Node* step : steps) forms.push_back(&step->form());
    const auto [known, isNew] = heads_.try_emplace(forms);
    if (isNew) known->second = headsBehind(whole, axis, steps, probes_.first);
    const std::optional<int64_t> heads = known->second;
    if (!heads) return std::nullopt;
    const int64_t width = tensor->blocks.dim(1).get() / kCacheBlock / *heads;
    const Value rows = byToken(whole.operand(1), axis, *heads, width);
    return Read{static_cast<size_t>(tensor - tensors_.begin()),
                *heads,
                whole,
                apart(rows, tensor->blocks.dtype()),
                start,
                factors};
  }

  bool isHeld(Value start) {
    const std::optional<Tensor> number = probes_.first(start);
    return number && number->size() == 1 && number->item<int64_t>() == probes_.first.held();
  }

  /// A probe has tried one length, and this covers the others.
  static Value checkedHeld(Value held, Value start) {
    if (!start) return held;
    const Value stated = reshape(start, {});
    return check(held, equal(held, stated),
                 "the model does not put its new keys after the {} before");
  }

  const std::vector<GrowingTensor>& tensors_;
  const Lengths& lengths_;
  Probes& probes_;
  std::map<std::vector<const Form*>, std::optional<int64_t>> heads_;
  std::unordered_map<Value, Value> masks_;
};

}  // namespace

std::optional<InPlace> withCacheInPlace(const Values& results,
                                        const std::vector<GrowingTensor>& tensors,
                                        const Lengths& lengths) {
  Probes probes(lengths);
  CacheReader reader(tensors, lengths, probes);
  Values all = results;
  for (const GrowingTensor& tensor : tensors) all.push_back(tensor.present);
  Graph& graph = all[0].graph();
  all = Rewriter(graph, [&](const Node& node) { return withPastAsItIs(node, tensors); })(all);
  all = Rewriter(graph, std::ref(reader))(withoutGrowingOperands(all, probes));
  for (size_t i = 0; i < tensors.size(); ++i) {
    Value& present = all[results.size() + i];
    while (present.is(kExpectShape) || present.is(kTag)) present = present.operand(0);
    if (!reader.isConsistent || present != reader.joined[i]) return std::nullopt;
    present = reader.fresh[i];
  }
  for (const Node* node : nodesBehind(all)) {
    if (node->is(kInput) && std::ranges::count(tensors, node->output(), &GrowingTensor::past) > 0)
      return std::nullopt;
  }
  return InPlace{withGrowingPartsFirst(all, lengths, probes), reader.layouts};
}

}  // namespace regrad::generate
