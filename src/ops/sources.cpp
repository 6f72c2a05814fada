#include "ops/sources.hpp"

#include <array>
#include <numeric>

#include "ops/batch.hpp"
#include "ops/movement.hpp"

namespace regrad::ops {
namespace {

/// Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> x, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53} * x[0], b = uint64_t{0xCD9E8D57} * x[2];
    x = {static_cast<uint32_t>(b >> 32) ^ x[1] ^ key[0], static_cast<uint32_t>(b),
         static_cast<uint32_t>(a >> 32) ^ x[3] ^ key[1], static_cast<uint32_t>(a)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return x;
}

Kernel randomKernel(const Node& node) {
  constexpr int64_t kBlock = 4096;
  const int64_t count = product(sizesOf(node.shape()));
  const auto stream = static_cast<uint32_t>(node.integer("stream"));
  return {[=](const Call& call) {
    const auto low = [](int64_t x) { return static_cast<uint32_t>(x); };
    const int64_t seed = call.in<int64_t>(0)[0];
    const int64_t step = call.in<int64_t>(0)[1];
    call.pool.run(ceilDiv(count, kBlock), [&](int64_t block, int) {
      for (int64_t i = block * kBlock; i < std::min(count, (block + 1) * kBlock); i += 4) {
        const auto bits =
            philox({low(i), low(i >> 32), low(step), stream}, {low(seed), low(seed >> 32)});
        for (int64_t j = 0; j < std::min<int64_t>(4, count - i); ++j) {
          call.out(0)[i + j] = static_cast<float>(bits[j] >> 8) * 0x1p-24F;
        }
      }
    });
  }};
}

}  // namespace

const Primitive kIota = {
    .name = "iota",
    .infer = [](const Node& node) { return Types{{DType::int64, node.dims()}}; },
    .reference = [](const Node& node) -> Kernel {
      return {[count = node.dims()[0].get()](const Call& call) {
        std::iota(call.out<int64_t>(0), call.out<int64_t>(0) + count, int64_t{0});
      }};
    },
};

const Primitive kRandom = {
    .name = "random",
    .infer =
        [](const Node& node) {
          require(node.input(0).type() == Type{DType::int64, {2}}, "a random key is int64[2]");
          return Types{{DType::float32, node.dims()}};
        },
    .reference = randomKernel,
    .batch =
        [](const Node& node, const Batch& batch) {
          require(!batch.members[0], "the members of a batch must share a random key");
          const Shape shape = Lifted(node, batch, false).shape(node.shape());
          return Values{make(kRandom, node.inputs(), node.attributes(), shape)};
        },
};

Value full(Graph& graph, const Shape& shape, double value, DType dtype) {
  return broadcast(graph.scalar(value, dtype), shape);
}

Value iota(Graph& graph, Dim size) { return graph.add(kIota, {}, {}, {size})[0]; }

Value iota(Graph& graph, Dim size, int64_t axis, int64_t rank) {
  return alongAxis(iota(graph, size), axis, rank);
}

Value randomUniform(Value key, int64_t stream, const Shape& shape) {
  return make(kRandom, {key}, {{"stream", stream}}, shape);
}

}  // namespace regrad::ops
