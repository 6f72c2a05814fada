#pragma once

#include "ir/graph.hpp"

namespace regrad::generate {

/// Where several masks are added to the scores of a softmax, or one fills them with a very low
/// number, as GPT-2 was once exported, this adds one mask instead. Attention is then recognised.
Values withMasksJoined(const Values& results);

}  // namespace regrad::generate
