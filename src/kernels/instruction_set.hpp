#pragma once

namespace regrad::kernels {

/// Keeps all kernels to the instruction set that the variable REGRAD_ISA names, or a lesser one:
/// "avx512", "avx2", "neon" or "portable". It is read once. Call this before making any kernel.
void capInstructionSet();

/// Whether that cap, and the processor, allow AVX-512.
bool mayUseAvx512();
/// Whether they allow its bfloat16 dot products too.
bool hasBfloat16Instructions();
/// Whether kernels should use those: also where REGRAD_EMULATE_BF16 is set, to test them slowly.
bool hasBfloat16Products();
/// Whether they allow dot products of bytes: AVX-512 VNNI, or those of NEON.
bool hasByteDots();

}  // namespace regrad::kernels
