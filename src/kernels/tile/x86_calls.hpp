#pragma once

#include <xbyak/xbyak.h>

#include "base/cpu_features.hpp"

// The assembled loops are written for System V's calling convention. This fits one to
// Microsoft's, which passes arguments in other registers, and has the callee keep more of them.

namespace regrad::kernels::tile::x86 {

constexpr int kFirstKept = 6, kVectorsKept = 10;

/// For that many bytes of code, and what is added here. Whole pages, since on Windows they come
/// from the heap, and the rest of a page would become read-only with the code.
inline size_t roomFor(size_t bytes) {
  constexpr size_t kAdded = 256, kPage = 4096;
  return (bytes + kAdded + kPage - 1) / kPage * kPage;
}

/// Leaves the second argument in rsi, and the third in rdx.
inline void takeArguments(Xbyak::CodeGenerator& code) {
  using namespace Xbyak::util;
  if (!system::usesMicrosoftCalls()) return;
  code.push(rsi);
  code.push(rdi);
  code.sub(rsp, 16 * kVectorsKept);
  for (int i = 0; i < kVectorsKept; ++i)
    code.vmovups(ptr[rsp + 16 * i], Xbyak::Xmm(kFirstKept + i));
  code.mov(rsi, rdx);
  code.mov(rdx, r8);
}

inline void restoreForCaller(Xbyak::CodeGenerator& code) {
  using namespace Xbyak::util;
  if (!system::usesMicrosoftCalls()) return;
  for (int i = 0; i < kVectorsKept; ++i)
    code.vmovups(Xbyak::Xmm(kFirstKept + i), ptr[rsp + 16 * i]);
  code.add(rsp, 16 * kVectorsKept);
  code.pop(rdi);
  code.pop(rsi);
}

}  // namespace regrad::kernels::tile::x86
