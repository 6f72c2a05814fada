#include "ops/folds.hpp"

#include <numeric>

#include "base/element.hpp"
#include "ops/batch.hpp"
#include "ops/composite.hpp"
#include "ops/ops.hpp"
#include "ops/scalar_table.hpp"

namespace regrad::ops {
namespace {

Types inferReduce(const Node& node) {
  Type type = node.input(0).type();
  for (const int64_t axis : node.ints("axes")) type.shape.at(axis) = 1;
  return {type};
}

template <Scalar function>
Kernel reduceKernel(const Node& node) {
  const Ints& sizes = node.input(0).sizes();
  const Ints strides = denseStrides(sizes);
  const Ints foldedSizes = permuted(sizes, node.ints("axes"));
  const Ints foldedStrides = permuted(strides, node.ints("axes"));
  const DType dtype = node.dtype();
  return withWideType(dtype, [&]<class T>(T) -> Kernel {
    const auto combine = scalarTable()[static_cast<size_t>(function)].on<T>();
    return {[=, shape = sizesOf(node.shape())](const Call& call) {
      forEachIndex(shape, [&](const Index& index, int64_t position) {
        T result = neutral<T>(function, dtype);
        const int64_t first = offsetOf(index, strides);
        forEachIndex(foldedSizes, [&](const Index& folded, int64_t) {
          const int64_t at = first + offsetOf(folded, foldedStrides);
          result = combine(result, loadElement<T>(dtype, call.inputs[0], at), 0);
        });
        storeElement(dtype, call.outputs[0], position, result);
      });
    }};
  });
}

Values sumGradient(const Node& node, const Values& g) {
  return {broadcast(g[0], node.input(0).shape())};
}

Values extremeGradient(const Node& node, const Values& g) {
  const Value x = node.input(0);
  const DType wide = widened(node, 0).dtype();  // 16 bits cannot count many ties
  const Value ties = cast(equal(x, node.output()), wide);
  return {cast(ties * (cast(g[0], wide) / sum(ties, node.ints("axes"))), x.dtype())};
}

/// Each element's factor is the product of the others along the axis. Those before and those after
/// it are scanned in doubling strides, with no division, so zeros are right to any order.
Value productOfOthers(Value x, int64_t axis) {
  const Dim size = x.dim(axis);
  const int64_t reach = size.isStatic() ? size.get() : INT32_MAX;
  const auto shifted = [&](Value v, int64_t stride) {
    const Dim by = minDim(stride, size);
    const Value ones = onesLike(sliceAxis(v, axis, 0, by));
    return concat({ones, sliceAxis(v, axis, 0, size - by)}, axis);
  };
  const auto before = [&](Value v) {
    v = shifted(v, 1);
    for (int64_t by = 1; by < reach; by *= 2) v = v * shifted(v, by);
    return v;
  };
  return before(x) * reverse(before(reverse(x, axis)), axis);
}

// The product of some elements may pass a range that the product of all is well within.
Values productGradient(const Node& node, const Values& g) {
  Value gradient = cast(g[0], DType::float64);
  Value partial = cast(node.input(0), DType::float64);
  for (const int64_t axis : node.ints("axes")) {
    gradient = gradient * productOfOthers(partial, axis);
    partial = prod(partial, {axis});
  }
  return {cast(gradient, node.dtype())};
}

/// The axes on which `x` is larger than `shape`. Sets `undecided` where a dynamic size hides that.
Ints stretchedAxes(Value x, const Shape& shape, bool& undecided) {
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == x.dim(axis)) continue;
    if (shape[axis] == 1) axes.push_back(axis);
    undecided |= !shape[axis].isStatic();
  }
  return axes;
}

Values expandSumTo(const Node& node) {
  return {sumTo(node.input(0), shapeOf(sizesOf(node.dims())))};
}

/// The lines of a node's input along its "axis".
class Lines {
 public:
  explicit Lines(const Node& node)
      : starts_(node.input(0).sizes()), strides_(denseStrides(starts_)) {
    const int64_t axis = node.integer("axis");
    length = std::exchange(starts_[axis], 1);
    stride = strides_[axis];
  }

  /// Calls visit(the line's number, the position of its first element).
  template <class Visit>
  void forEach(Visit visit) const {
    forEachIndex(starts_,
                 [&](const Index& at, int64_t line) { visit(line, offsetOf(at, strides_)); });
  }

  int64_t length;
  int64_t stride;

 private:
  Ints starts_;
  Ints strides_;
};

template <class T>
bool precedes(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

Kernel argMaxKernel(const Node& node) {
  const bool least = node.integer("least") != 0;
  const bool last = node.integer("last") != 0;
  const DType dtype = node.input(0).dtype();
  return withWideType(dtype, [&]<class T>(T) -> Kernel {
    return {[=, lines = Lines(node)](const Call& call) {
      const auto beats = [&](T a, T b) { return !std::isnan(b) && !(least ? a >= b : a <= b); };
      lines.forEach([&](int64_t line, int64_t first) {
        const auto at = [&](int64_t i) {
          return loadElement<T>(dtype, call.inputs[0], first + i * lines.stride);
        };
        int64_t best = 0;
        for (int64_t i = 1; i < lines.length; ++i) {
          if (last ? !beats(at(best), at(i)) : beats(at(i), at(best))) best = i;
        }
        call.out<int64_t>(0)[line] = best;
      });
    }};
  });
}

Kernel cumSumKernel(const Node& node) {
  const bool exclusive = node.integer("exclusive") != 0;
  const bool reversed = node.integer("reversed") != 0;
  const DType dtype = node.dtype();
  return withWideType(dtype, [&]<class T>(T) -> Kernel {
    const auto add = scalarTable()[static_cast<size_t>(Scalar::add)].on<T>();
    return {[=, lines = Lines(node)](const Call& call) {
      lines.forEach([&](int64_t, int64_t first) {
        T total = 0;
        for (int64_t i = 0; i < lines.length; ++i) {
          const int64_t at = first + (reversed ? lines.length - 1 - i : i) * lines.stride;
          const T before =
              std::exchange(total, add(total, loadElement<T>(dtype, call.inputs[0], at), 0));
          storeElement(dtype, call.outputs[0], at, exclusive ? before : total);
        }
      });
    }};
  });
}

Kernel argSortKernel(const Node& node) {
  const bool descending = node.integer("descending") != 0;
  const DType dtype = node.input(0).dtype();
  const Lines lines(node);
  const int64_t kept = node.dims()[0].get();
  return withWideType(dtype, [&]<class T>(T) -> Kernel {
    const auto run = [=](const Call& call) {
      const std::span order(reinterpret_cast<int64_t*>(call.scratch), lines.length);
      lines.forEach([&](int64_t line, int64_t first) {
        const auto at = [&](int64_t i) {
          return loadElement<T>(dtype, call.inputs[0], first + i * lines.stride);
        };
        std::iota(order.begin(), order.end(), 0);
        std::ranges::sort(order, [&](int64_t a, int64_t b) {
          if (precedes(at(a), at(b))) return !descending;
          return precedes(at(b), at(a)) ? descending : a < b;
        });
        const int64_t column = line % lines.stride;
        for (int64_t i = 0; i < kept; ++i)
          call.out<int64_t>(0)[(line - column) * kept + i * lines.stride + column] = order[i];
      });
    };
    return {run, lines.length * sizeof(int64_t)};
  });
}

Values batchReduce(const Node& node, const Batch& batch) {
  const Lifted lifted(node, batch, !contains(node.ints("axes"), 0));
  return {reduce(node.op(), lifted.input(0), lifted.axes(node.ints("axes")))};
}

}  // namespace

const Primitive kSum = {
    .name = "sum",
    .infer = inferReduce,
    .reference = reduceKernel<Scalar::add>,
    .gradient = {"ReduceSumGradOp", sumGradient},
    .batch = batchReduce,
};

const Primitive kProduct = {
    .name = "product",
    .infer = inferReduce,
    .reference = reduceKernel<Scalar::mul>,
    .gradient = {"ReduceProdGradOp", productGradient},
    .batch = batchReduce,
};

const Primitive kMax = {
    .name = "reduce_max",
    .infer = inferReduce,
    .reference = reduceKernel<Scalar::max>,
    .gradient = {"ReduceMaxGradOp", extremeGradient},
    .batch = batchReduce,
};

const Primitive kMin = {
    .name = "reduce_min",
    .infer = inferReduce,
    .reference = reduceKernel<Scalar::min>,
    .gradient = {"ReduceMinGradOp", extremeGradient},
    .batch = batchReduce,
};

/// A sum whose axes wait for the real sizes: a dynamic axis may turn out to be 1.
const Primitive kSumTo = {
    .name = "sum_to",
    .infer = [](const Node& node) { return Types{{node.input(0).dtype(), node.dims()}}; },
    .expand = expandSumTo,
    .gradient = {"SumToGradOp", sumGradient},
    .batch =
        [](const Node& node, const Batch& batch) {
          const Lifted lifted(node, batch, true);
          return Values{sumTo(lifted.input(0), lifted.shape(node.shape()))};
        },
};

const Primitive kArgMax = {
    .name = "arg_max",
    .infer =
        [](const Node& node) {
          Shape shape = node.input(0).shape();
          const Dim length = std::exchange(shape[node.integer("axis")], 1);
          require(length != 0, "an empty axis has no greatest or least element");
          return Types{{DType::int64, shape}};
        },
    .reference = argMaxKernel,
    .batch = batchAlongAxis,
};

const Primitive kCumSum = {
    .name = "cum_sum",
    .infer = [](const Node& node) { return Types{node.input(0).type()}; },
    .reference = cumSumKernel,
    .gradient = {"CumSumGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{cumSum(g[0], node.integer("axis"), node.integer("exclusive") != 0,
                                        node.integer("reversed") == 0)};
                 }},
    .batch = batchAlongAxis,
};

const Primitive kArgSort = {
    .name = "arg_sort",
    .infer =
        [](const Node& node) {
          Shape shape = node.input(0).shape();
          const Dim kept = node.dims()[0],
                    length = std::exchange(shape[node.integer("axis")], kept);
          if (isStatic({kept, length}) && (kept.get() < 0 || kept.get() > length.get()))
            fail("cannot take {} of the {} elements along an axis", kept.get(), length.get());
          return Types{{DType::int64, shape}};
        },
    .reference = argSortKernel,
    .batch = batchAlongAxis,
};

Value reduce(const Primitive& fold, Value x, const Ints& axes) {
  Ints sorted;
  for (const int64_t axis : axes) {
    const int64_t at = normalizeAxis(axis, x.rank());
    if (x.dim(at) != 1 && !contains(sorted, at)) sorted.push_back(at);
  }
  std::ranges::sort(sorted);
  return sorted.empty() ? x : make(fold, {x}, {{"axes", sorted}});
}

Value mean(Value x, const Ints& axes) {
  // A count of elements soon passes the range of float16.
  if (isHalf(x.dtype())) return cast(mean(cast(x, DType::float32), axes), x.dtype());
  const Value totals = sum(x, axes);
  Shape folded;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (totals.dim(axis) != x.dim(axis)) folded.push_back(x.dim(axis));
  }
  return totals / numberLike(x, countOf(folded));
}

Value total(Value x) { return reshape(sum(x, sequence(0, x.rank())), {}); }

Value sumTo(Value x, const Shape& shape) {
  const Shape aligned = joined(Shape(x.rank() - shape.size(), 1), shape);
  bool undecided = false;
  x = sum(x, stretchedAxes(x, aligned, undecided));
  return reshape(undecided ? make(kSumTo, {x}, {}, aligned) : x, shape);
}

Value argMax(Value x, int64_t axis, bool least, bool last) {
  return make(kArgMax, {x},
              {{"axis", normalizeAxis(axis, x.rank())},
               {"least", int64_t{least}},
               {"last", int64_t{last}}});
}

Value cumSum(Value x, int64_t axis, bool exclusive, bool reversed) {
  return make(kCumSum, {x},
              {{"axis", normalizeAxis(axis, x.rank())},
               {"exclusive", int64_t{exclusive}},
               {"reversed", int64_t{reversed}}});
}

Value argSort(Value x, int64_t axis, bool descending, Dim kept) {
  return make(kArgSort, {x},
              {{"axis", normalizeAxis(axis, x.rank())}, {"descending", int64_t{descending}}},
              {kept});
}

}  // namespace regrad::ops
