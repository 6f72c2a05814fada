#include <gmock/gmock.h>

#include "autodiff/reverse.hpp"
#include "ir/pattern.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "ops/ops.hpp"

namespace regrad {
namespace {

using namespace ops;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Graphs : public testing::Test {
 protected:
  Graph graph;
  Dim n = graph.symbol("N");
  Value x = graph.input("x", {DType::float32, {n, 3}});
  RuleCounts counts;
};

TEST_F(Graphs, HoldEachExpressionOnce) {
  EXPECT_EQ(exp(x) + 1, exp(x) + 1);
  EXPECT_NE(exp(x) + 1, exp(x) + 2);
  EXPECT_EQ(n * 3 + 1, n * 3 + 1);
}

TEST_F(Graphs, HoldEachFormOnce) {
  EXPECT_EQ(&exp(x).node().form(), &exp(sin(x)).node().form());
  EXPECT_NE(&exp(x).node().form(), &exp(transposeMatrix(x)).node().form());
  EXPECT_NE(&sum(x, {0}).node().form(), &sum(x, {1}).node().form());
}

TEST_F(Graphs, DefineACrossEntropyOfPaddedLogits) {
  const Value row = graph.constant(Tensor::copy_of({std::array{1.F, 1.F, 9.F}.data(), {1, 3}}));
  const Value logits = cast(row, DType::bfloat16);
  const Value label = full(graph, {1, 1}, 0, DType::int64);
  const Attributes two = {{"classes", int64_t{2}}};
  const Value loss = make(kCrossEntropy, {logits, label}, two);
  const Value g =
      make(kCrossEntropyGrad, {full(graph, {1, 1}, 1, DType::float32), logits, label}, two);
  EXPECT_FLOAT_EQ(evaluate(loss)->item<float>(), std::log(2.F));
  const Tensor slopes = *evaluate(cast(g, DType::float32));
  EXPECT_THAT(std::vector(slopes.values<float>().begin(), slopes.values<float>().end()),
              testing::ElementsAre(-0.5, 0.5, 0));
}

TEST_F(Graphs, TellTheTwoZerosApart) {
  EXPECT_NE(graph.scalar(0.0, DType::float32), graph.scalar(-0.0, DType::float32));
}

TEST_F(Graphs, KeepSizesStaticWhereTheyCan) {
  EXPECT_EQ(quotient({n, 6}, {2, n}), Dim(3));
  EXPECT_EQ(elementsOf(sliceAxis(tensorOf(graph, x.shape()), 0, 1, 1)), Shape{3});
  EXPECT_THROW(n.get(), NeedsFeed);
  EXPECT_THAT([] { Dim(INT64_MAX) + 1; }, ThrowsMessage<Error>(HasSubstr("overflows")));
}

TEST_F(Graphs, PrintALineForEachNode) {
  const Value y =
      graph.within(makeOrigin("Transpose node 't'"), [&] { return transposeMatrix(x); });
  EXPECT_THAT(toText({y}, {"y"}),
              HasSubstr("transpose(%1) perm=[1, 0] : float32[3, N]  # Transpose node 't'"));
}

TEST_F(Graphs, NameTheOriginOfAnError) {
  const auto build = [&] {
    graph.within(makeOrigin("node 'm'"),
                 [&] { matmul(transposeMatrix(x), x + x) + reshape(x, {2, n, 4}); });
  };
  EXPECT_THAT(build, ThrowsMessage<Error>(HasSubstr("node 'm': the shapes [1, 3, 3] and")));
}

TEST_F(Graphs, FailVerificationWithTwoInputsOfOneName) {
  EXPECT_NO_THROW(verify({exp(x)}));
  EXPECT_THROW(verify({x, graph.input("x", {DType::int64, {}})}), Error);
}

TEST_F(Graphs, FailVerificationWithANodeOfAnotherGraph) {
  Graph other;
  EXPECT_THROW(verify({x + other.input("y", {DType::float32, {}})}), Error);
}

Pattern swapping(Scalar from, Scalar to) {
  return {"Swap",
          Pattern::Use::byDefault,
          {&primitiveOf(from)},
          [to](const Node& node) { return apply(to, {node.input(0)}); },
          ""};
}

TEST_F(Graphs, CarryOriginsThroughARewrite) {
  const Value y = graph.within(makeOrigin("node 's'"), [&] { return sin(x); });
  const std::vector patterns = {swapping(Scalar::sin, Scalar::cos)};
  const Value rewritten = Rewriter(graph, PatternSet(patterns).rule(counts))(y);
  EXPECT_TRUE(isScalar(rewritten, Scalar::cos));
  EXPECT_EQ(*rewritten.node().origin(), "node 's'");
  EXPECT_EQ(counts, (RuleCounts{{"Swap", 1}}));
}

TEST_F(Graphs, RefusePatternsThatUndoEachOther) {
  const std::vector patterns = {swapping(Scalar::sin, Scalar::cos),
                                swapping(Scalar::cos, Scalar::sin)};
  EXPECT_THAT([&] { Rewriter(graph, PatternSet(patterns).rule(counts))(sin(x)); },
              ThrowsMessage<Error>(HasSubstr("fixed point")));
}

TEST_F(Graphs, RefuseAReplacementOfAnotherType) {
  const std::vector patterns = {swapping(Scalar::sin, Scalar::isNan)};
  EXPECT_THAT([&] { Rewriter(graph, PatternSet(patterns).rule(counts))(sin(x)); },
              ThrowsMessage<Error>(HasSubstr("by a value of type bool")));
}

TEST_F(Graphs, DifferentiateToAnyOrder) {
  const Value t = graph.input("t", {DType::float64, {}});
  Value y = sin(t * 2);
  for (int order = 0; order < 3; ++order)
    y = autodiff::backward({y}, {onesLike(y)}, {t}, counts)[0];
  Rewriter at(graph);
  at.substitute(t, graph.scalar(0.25, DType::float64));
  EXPECT_DOUBLE_EQ(requireConstant(at(y)).item<double>(), -8 * std::cos(0.5));
}

}  // namespace
}  // namespace regrad
