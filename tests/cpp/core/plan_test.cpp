#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <random>

#include "autodiff/reverse.hpp"
#include "backends/backends.hpp"
#include "ops/ops.hpp"
#include "plan/allocator.hpp"
#include "plan/planner.hpp"
#include "plan/views.hpp"
#include "runtime/compiler.hpp"

namespace {
std::atomic<int64_t> allocations = 0;
}

#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define REGRAD_SANITIZER_OWNS_NEW
#endif
#endif

#ifdef REGRAD_SANITIZER_OWNS_NEW
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t /*bytes*/) {
  ++allocations;
}
#else
// Out of line, so that the compiler does not take malloc and free for mismatches.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
#endif

namespace regrad::plan {
namespace {

using namespace ops;

TEST(Arena, IsSharedByBlocksThatAreNotInUseTogether) {
  const std::vector<Lifetime> chain = {{640, 0, 1}, {640, 1, 2}, {640, 2, 3}, {640, 3, 4}};
  EXPECT_EQ(placeInArena(chain).bytes, 2 * 640);
}

TEST(Arena, KeepsBlocksInUseTogetherApart) {
  std::mt19937 random(0);
  std::vector<Lifetime> blocks(300);
  for (size_t step = 0; step < blocks.size(); ++step)
    blocks[step] = {random() % 5000, step, step + random() % 20};
  const Allocation placed = placeInArena(blocks);
  for (size_t a = 0; a < blocks.size(); ++a) {
    for (size_t b = a + 1; b <= blocks[a].last && b < blocks.size(); ++b) {
      EXPECT_TRUE(placed.offsets[a] + blocks[a].bytes <= placed.offsets[b] ||
                  placed.offsets[b] + blocks[b].bytes <= placed.offsets[a]);
    }
  }
}

TEST(Views, AreReshapedInPlaceOnlyWhereTheirAxesStepEvenly) {
  EXPECT_EQ(reshapedStrides({4, 6}, Ints{1, 4}, {2, 2, 6}), (Ints{2, 1, 4}));
  EXPECT_EQ(reshapedStrides({2, 3, 4}, Ints{24, 8, 1}, {6, 4}), (Ints{8, 1}));
  EXPECT_EQ(reshapedStrides({4, 6}, Ints{1, 4}, {24}), std::nullopt);
}

/// Descent on the filter of a convolution that a pool, a norm and a product follow.
Computation trainingStep(Graph& graph) {
  const Value x = graph.input("x", {DType::float32, {4, 16, 16, 16}});
  const Value w = graph.input("w", {DType::float32, {3, 3, 16, 16}});
  const Value image = relu(conv(x, w, {{16, 16}, {16, 16}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, 1));
  const Value pooled = maxPool(image, {{16, 16}, {8, 8}, {2, 2}, {0, 0}, {2, 2}, {1, 1}}).values;
  const Value rows = normalize(flatten(pooled, 1), 1e-5);
  const Value loss = total(square(softmax(matmul(rows, transposeMatrix(rows)) / 1024, -1)));
  return {{loss}, {{w, w - gradientOf(loss, {w})[0]}}};
}

TEST(Steps, AllocateNothingAndChangeWeightsOnlyInTheirSecondPhase) {
  for (const auto& backend : {backends::cpu(2), backends::reference()}) {
    Graph graph, specialized;
    RuleCounts counts;
    std::vector<std::string> warnings;
    const Compiler compiler({}, *backend);
    const Computation prepared = compiler.prepare(trainingStep(graph), counts, warnings);
    const std::vector<const Node*> nodes = nodesBehind(prepared.values());
    const Plan plan =
        compiler.plan(compiler.specialize(prepared, nodes, {}, specialized, counts), counts);
    const std::unique_ptr<Executable> step = backend->load(plan);

    std::mt19937 random(0);
    std::map<std::string, std::vector<float>> arrays;
    std::vector<const void*> inputs;
    for (const auto& [kind, name, index] : plan.inputs) {
      arrays[name].resize(16384);
      for (float& value : arrays[name]) value = std::normal_distribution<float>()(random);
      inputs.push_back(arrays[name].data());
    }
    const std::vector<float> initial = arrays["w"];
    float loss = 0;
    const std::array<void*, 1> results = {&loss};
    step->compute(inputs, results);  // makes the arena and starts the threads
    EXPECT_EQ(arrays["w"], initial);

    const int64_t before = allocations;
    step->compute(inputs, results);
    step->update();
    EXPECT_EQ(allocations, before);
    EXPECT_NE(arrays["w"], initial);
    EXPECT_GT(allocations, 0) << "allocations are not being counted";
  }
}

}  // namespace
}  // namespace regrad::plan
