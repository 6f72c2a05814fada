#pragma once

#include "backends/cuda/work.hpp"

// The primitives that work along one axis.

namespace regrad::backends::cuda {

void addArgMax(Work& work, const plan::Step& step);
void addCumSum(Work& work, const plan::Step& step);
void addArgSort(Work& work, const plan::Step& step);
void addGather(Work& work, const plan::Step& step);
void addScatter(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
