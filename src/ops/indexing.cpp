#include "ops/indexing.hpp"

#include <cstring>

#include "base/element.hpp"
#include "ops/batch.hpp"
#include "ops/ops.hpp"
#include "ops/scalar_table.hpp"

namespace regrad::ops {
namespace {

/// The shape of what the indices of a gather or scatter pick.
Shape pickedShape(const Node& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const int64_t axis = node.integer("axis");
  require(indices.dtype() == DType::int64 || indices.dtype() == DType::int32,
          "indices must be int32 or int64, not {}", dtype_name(indices.dtype()));
  bool fits = indices.rank() == x.rank();
  for (int64_t i = 0; fits && i < x.rank(); ++i) {
    fits = i == axis || indices.dim(i) == 1 || mayEqual(indices.dim(i), x.dim(i));
  }
  if (!fits) {
    fail("indices of shape {} do not fit {} on axis {}", toString(indices.shape()),
         toString(x.shape()), axis);
  }
  Shape shape = x.shape();
  shape[axis] = indices.dim(axis);
  return shape;
}

/// Walks the picked elements of a gather or scatter.
class Picks {
 public:
  explicit Picks(const Node& node)
      : shape_(sizesOf(pickedShape(node))),
        strides_(denseStrides(node.input(0).sizes())),
        indexStrides_(broadcastStrides(node.input(1).sizes())),
        indexType_(node.input(1).dtype()),
        axis_(node.integer("axis")),
        size_(node.input(0).dim(axis_).get()) {}

  /// Calls visit(position among the picks, position in x).
  template <class Visit>
  void forEach(const void* indices, Visit visit) const {
    forEachIndex(shape_, [&](const Index& index, int64_t position) {
      const auto at = loadElement<int64_t>(indexType_, indices, offsetOf(index, indexStrides_));
      require(at >= -size_ && at < size_, "index {} is out of range for an axis of size {}", at,
              size_);
      const int64_t shift = (at < 0 ? at + size_ : at) - index[axis_];
      visit(position, offsetOf(index, strides_) + shift * strides_[axis_]);
    });
  }

 private:
  Ints shape_, strides_, indexStrides_;
  DType indexType_;
  int64_t axis_, size_;
};

Kernel gatherKernel(const Node& node) {
  return {[picks = Picks(node), width = bytesOf(node.dtype())](const Call& call) {
    picks.forEach(call.inputs[1], [&](int64_t pick, int64_t at) {
      std::memcpy(call.out<char>(0) + pick * width, call.in<char>(0) + at * width, width);
    });
  }};
}

Types inferScatter(const Node& node) {
  const Type expected{node.input(0).dtype(), pickedShape(node)};
  const Value updates = node.input(2);
  if (updates.dtype() != expected.dtype || !mayEqual(updates.shape(), expected.shape)) {
    fail("expected updates of {}, not {}", toString(expected), toString(updates.type()));
  }
  return {node.input(0).type()};
}

Kernel scatterKernel(const Node& node) {
  const DType dtype = node.dtype();
  const int64_t bytes = bytesOf(dtype, product(sizesOf(node.shape())));
  // In the order of Combine; a cast gives back its first operand.
  constexpr std::array kFunctions = {Scalar::cast, Scalar::add, Scalar::mul, Scalar::min,
                                     Scalar::max};
  const ScalarRow& row = scalarTable()[static_cast<size_t>(kFunctions[node.integer("combine")])];
  return withWideType(dtype, [&]<class T>(T) -> Kernel {
    return {[=, picks = Picks(node), combine = row.on<T>()](const Call& call) {
      void* out = call.outputs[0];
      if (bytes > 0 && out != call.inputs[0]) std::memcpy(out, call.inputs[0], bytes);
      picks.forEach(call.inputs[1], [&](int64_t pick, int64_t at) {
        const T update = loadElement<T>(dtype, call.inputs[2], pick);
        storeElement(dtype, out, at, combine(update, loadElement<T>(dtype, out, at), 0));
      });
    }};
  });
}

Values scatterGradient(const Node& node, const Values& gradients) {
  const Value g = gradients[0];
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const Value updates = node.input(2);
  const int64_t axis = node.integer("axis");
  const auto picked = [&](Value from) { return gather(from, indices, axis); };
  const auto combined = [&](Value base, Value parts, Combine how) {
    return scatter(base, indices, parts, axis, how);
  };
  const auto count = [&](Value truth) { return cast(truth, x.dtype()); };

  const Combine combine = combineOf(node);
  if (combine == Combine::add) return {g, {}, picked(g)};
  if (combine == Combine::replace) {
    // A loop that fills one row in each trip must not pay for all rows each time.
    if (updates.dim(axis) == 1) {
      const Value row = picked(g);
      return {combined(g, zerosLike(row), combine), {}, row};
    }
    // Of the updates to one element, only the last has any effect.
    const Value turn =
        broadcast(iota(x.graph(), updates.dim(axis), axis, x.rank()), updates.shape());
    const Value last = combined(full(x.graph(), x.shape(), -1, DType::int64), turn, combine);
    return {select(last < 0, g, 0), {}, select(equal(picked(last), turn), picked(g), 0)};
  }
  if (combine == Combine::multiply) {
    // An update's factor is the product of the others: zero if any of them is zero.
    const Value isZero = equal(updates, 0);
    const Value nonZero = select(isZero, 1, updates);
    const Value otherZeros =
        picked(combined(zerosLike(x), count(isZero), Combine::add)) - count(isZero);
    const Value others = picked(combined(x, nonZero, combine)) / nonZero;
    return {g * combined(onesLike(x), updates, combine),
            {},
            select(otherZeros > 0, 0, picked(g) * others)};
  }
  const Value kept = count(equal(x, node.output()));
  const Value won = count(equal(updates, picked(node.output())));
  const Value share = g / combined(kept, won, Combine::add);
  return {share * kept, {}, picked(share) * won};
}

Values batchGather(const Node& node, const Batch& batch) {
  if (batch.members[0]) return batchAlongAxis(node, batch);
  // From one table, the members are more indices.
  const int64_t axis = node.integer("axis");
  const Value indices = foldInto(batch.members[1], batch.size, node.input(1).shape(), axis);
  return {unfoldFrom(gather(node.input(0), indices, axis), batch.size, node.shape(), axis)};
}

}  // namespace

const Primitive kGather = {
    .name = "gather",
    .infer = [](const Node& node) { return Types{{node.input(0).dtype(), pickedShape(node)}}; },
    .reference = gatherKernel,
    .gradient = {"GatherGradOp",
                 [](const Node& node, const Values& g) {
                   const Value zeros = zerosLike(node.input(0));
                   const int64_t axis = node.integer("axis");
                   return Values{scatter(zeros, node.input(1), g[0], axis, Combine::add), {}};
                 }},
    .batch = batchGather,
};

const Primitive kScatter = {
    .name = "scatter",
    .infer = inferScatter,
    .reference = scatterKernel,
    .gradient = {"ScatterGradOp", scatterGradient},
    .batch = batchAlongAxis,
};

Value gather(Value x, Value indices, int64_t axis) {
  return make(kGather, {x, indices}, {{"axis", normalizeAxis(axis, x.rank())}});
}

Value take(Value x, Value indices, int64_t axis) {
  axis = normalizeAxis(axis, x.rank());
  const Shape shape = joined(joined(subShape(x.shape(), 0, axis), indices.shape()),
                             subShape(x.shape(), axis + 1, x.rank()));
  const Value list = reshape(indices, {countOf(indices.shape())});
  return reshape(gather(x, alongAxis(list, axis, x.rank()), axis), shape);
}

Value scatter(Value x, Value indices, Value updates, int64_t axis, Combine combine) {
  return make(
      kScatter, {x, indices, updates},
      {{"axis", normalizeAxis(axis, x.rank())}, {"combine", static_cast<int64_t>(combine)}});
}

Combine combineOf(const Node& scatter) { return static_cast<Combine>(scatter.integer("combine")); }

}  // namespace regrad::ops
