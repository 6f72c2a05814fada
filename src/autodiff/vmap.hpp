#pragma once

#include <utility>
#include <vector>

#include "ir/value.hpp"

namespace regrad::autodiff {

/// Whether the members of a batch see the same random numbers, as the rows of a Jacobian must, or
/// each its own, as samples do. Statistics over the first axis of samples cover the whole batch.
enum class Draws { shared, separate };

/// Each of `values` for each of `size` members of a batch, as [size, its shape...]. In a pair of
/// `batched`, the second holds what each member has in the place of the first: the elements of
/// [size, shape...], in any shape. Requests for derivatives are resolved first, for one member.
/// Throws where a size would differ between members.
Values vmap(const Values& values, const std::vector<std::pair<Value, Value>>& batched, Dim size,
            Draws draws = Draws::shared);

}  // namespace regrad::autodiff
