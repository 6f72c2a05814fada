#pragma once

#include <vector>

#include "base/compact.hpp"
#include "ir/graph.hpp"

// Float32 tensors in the formats of base/compact.hpp. A tensor's *parts* are its codes, which have
// its shape, and for 8 bits a vector of exponents. Salts are int64 [tensors], each below 2^32.

namespace regrad::ops {

extern const Primitive kCompress;    ///< (x, salts) -> parts; all three have "formats"
extern const Primitive kDecompress;  ///< (codes, exponents)
/// (w, parts..., g, c, salts) -> (w, parts...): kAdamUpdate if the parts are those of two slots,
/// and kMomentumUpdate if of one.
extern const Primitive kCompactUpdate;

std::vector<Compact> formatsOf(const Node& node);

/// The hash of base/compact.hpp, of the low 32 bits of int64 numbers.
Value hashed(Value x);
Value decompress(const Values& parts, Compact format);
Values compress(Value x, Compact format, Value salts);

/// `update`, which takes and gives a weight and its slots, on a weight and the slots' parts.
Values updateCompactly(FunctionRef<Values(const Values&)> update, const Values& stored,
                       const std::vector<Compact>& formats, Value salts);

}  // namespace regrad::ops
