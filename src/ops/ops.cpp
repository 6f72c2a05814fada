#include "ops/ops.hpp"

#include "ops/attention.hpp"
#include "ops/cache.hpp"
#include "ops/chunked.hpp"
#include "ops/collectives.hpp"
#include "ops/compact.hpp"
#include "ops/derivatives.hpp"
#include "ops/integer_products.hpp"
#include "ops/interpolation.hpp"
#include "ops/quantized.hpp"
#include "ops/recurrence.hpp"
#include "ops/resize.hpp"
#include "ops/rounded_products.hpp"
#include "ops/routed.hpp"
#include "ops/table_rows.hpp"

namespace regrad::ops {

const std::vector<const Primitive*>& primitives() {
  static const std::vector<const Primitive*> all = [] {
    std::vector<const Primitive*> list = {
        // clang-format off
        &kIota, &kRandom,
        &kReshape, &kTranspose, &kBroadcast, &kSlice, &kSubsample, &kPad, &kConcat,
        &kGather, &kScatter,
        &kSum, &kProduct, &kMax, &kMin, &kSumTo, &kArgMax, &kCumSum, &kArgSort,
        &kMatmul, &kConv, &kConvInputGrad, &kConvFilterGrad,
        &kMaxPool, &kSumPool, &kSumPoolGrad,
        &kStopGradient, &kTag, &kCheck, &kExpectShape, &kGradient, &kCustomGradient,
        &kSoftmax, &kSoftmaxGrad, &kLogSoftmax, &kCrossEntropy, &kCrossEntropyGrad,
        &kInChunks,
        &kNormalize, &kNormalizeGrad, &kMoments,
        &kMaskedSoftmax, &kAttention, &kAttentionGrad, &kDropoutAttention, &kDropoutAttentionGrad,
        &kAppendRows, &kCachedAttention,
        &kRecurrence, &kRecurrenceGrad,
        &kResize, &kUpsample, &kInterpolate, &kInterpolateGrad, &kBlendRows, &kMaxPoolGrad,
        &kStraightThrough, &kPackedMatmul, &kByteMatmul, &kRoutedMatmul, &kRoutedOuter,
        &kByteConv, &kRoundBlocks, &kRoundedMatmul,
        &kAdamUpdate, &kMomentumUpdate, &kAllFinite,
        &kTakeRows, &kPutRows, &kPlaces, &kCompress, &kDecompress, &kCompactUpdate,
        &kAllReduce, &kStartAllReduce,
        // clang-format on
    };
    list.insert(list.end(), elementwisePrimitives().begin(), elementwisePrimitives().end());
    return list;
  }();
  return all;
}

}  // namespace regrad::ops
