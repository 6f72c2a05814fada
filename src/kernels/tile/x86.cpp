// Each function here gives the bits of its namesake in functions-inl.hpp.
#include "kernels/tile/x86.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#if defined(__x86_64__)
#include "kernels/tile/x86_calls.hpp"
#endif

namespace regrad::kernels::tile::x86 {

bool assembles(Scalar function) {
  using enum Scalar;
  constexpr std::array kPlain = {neg,   abs,    sqrt,   relu,  add,  sub,       mul,
                                 div,   min,    max,    equal, less, lessEqual, bitAnd,
                                 bitOr, bitNot, select, clamp, round};
  return std::ranges::count(kPlain, function) > 0;
}

#if defined(__x86_64__)
namespace {

using Kind = Loop::Instruction::Kind;
using Xbyak::Xmm;

// The instruction for the loop's type. Those that only move or combine bits serve both types.
#define REGRAD_TYPED(stem, ...) (doubles_ ? stem##pd(__VA_ARGS__) : stem##ps(__VA_ARGS__))

struct OutOfRegisters {};

class Pool {
 public:
  Pool(int first, int end) {
    while (end > first) free_.push_back(--end);
  }
  int take() {
    if (free_.empty()) throw OutOfRegisters();
    const int number = free_.back();
    free_.pop_back();
    return number;
  }
  void give(int number) {
    if (number >= 0) free_.push_back(number);
  }

 private:
  std::vector<int> free_;
};

class Assembler : public Xbyak::CodeGenerator {
 public:
  Assembler(const Loop& loop, int64_t vectorBytes)
      : CodeGenerator(roomFor(kBytesEach * bytesOf(loop.real) * (loop.instructions.size() + 4)),
                      Xbyak::DontSetProtectRWE),
        loop_(loop),
        wide_(vectorBytes == 64),
        doubles_(loop.real == DType::float64),
        vectors_(kFirstFree, wide_ ? 32 : 16),
        masks_(2, 8),
        values_(loop.instructions.size()) {
    addConstant(one_, 1);
    addConstant(sign_, -0.0f);
    const int64_t groupBytes = bytesOf(loop.real, kGroup);
    entry_ = getCurr<Routine>();
    const std::array saved = {rbx, rbp, r12, r13, r14, r15};
    endbr64();
    takeArguments(*this);
    for (const auto& r : saved) push(r);
    prepare();
    Xbyak::Label again, done;
    L(again);
    sub(rdx, kGroup);
    jl(done, T_NEAR);
    for (offset_ = 0; offset_ < groupBytes; offset_ += vectorBytes) body();
    for (const auto& [slot, pointer] : pointers_) add(pointer, groupBytes);
    jmp(again, T_NEAR);
    L(done);
    for (auto r = saved.rbegin(); r != saved.rend(); ++r) pop(*r);
    restoreForCaller(*this);
    vzeroupper();
    ret();
    setProtectModeRE();
  }

  Routine entry() const { return entry_; }

 private:
  static constexpr size_t kBytesEach = 100;  ///< times an element's bytes holds an instruction
  static constexpr int kZero = 0, kSpare = 1, kFirstFree = 2;
  // The predicates of vcmpps.
  static constexpr uint8_t kEqual = 0, kLess = 1, kLessEqual = 2, kUnordered = 3, kUnequal = 4;

  /// A comparison stays a mask until it is needed as 0 or 1. A load waits for its reader.
  struct Held {
    int vector = -1;
    int mask = -1;
    int readsLeft = 0;
  };

  Xbyak::Ymm vector(int number) const { return wide_ ? Xbyak::Zmm(number) : Xbyak::Ymm(number); }
  Pool& maskPool() { return wide_ ? masks_ : vectors_; }
  Xbyak::Address at(int slot) const { return ptr[pointers_.at(slot) + offset_]; }

  void addConstant(Xbyak::Label& label, float value) {
    L(label);
    for (int i = 0; i < 16; ++i) {
      doubles_ ? dq(std::bit_cast<uint64_t>(double{value})) : dd(std::bit_cast<uint32_t>(value));
    }
  }

  /// The slots are in rsi, and the count is in rdx.
  void prepare() {
    const std::array free = {rax, rcx, rdi, r8, r9, r10, r11, rbx, rbp, r12, r13, r14, r15};
    vxorps(vector(kZero), vector(kZero), vector(kZero));
    for (size_t i = 0; i < values_.size(); ++i) {
      const Loop::Instruction& instruction = loop_.instructions[i];
      if (instruction.kind != Kind::uniform) continue;
      mov(rax, ptr[rsi + instruction.slot * sizeof(void*)]);
      const Xbyak::Ymm to = vector(values_[i].vector = vectors_.take());
      doubles_ ? vbroadcastsd(to, ptr[rax]) : vbroadcastss(to, ptr[rax]);
    }
    for (const Loop::Instruction& instruction : loop_.instructions) {
      const bool walks = instruction.kind == Kind::load || instruction.kind == Kind::store;
      if (!walks || pointers_.contains(instruction.slot)) continue;
      if (pointers_.size() == free.size()) throw OutOfRegisters();
      const Xbyak::Reg64 pointer = free.at(pointers_.size());
      pointers_[instruction.slot] = pointer;
      mov(pointer, ptr[rsi + instruction.slot * sizeof(void*)]);
    }
  }

  void body() {
    constexpr int kAhead = 4096;  // bytes that memory delivers while one request is under way
    for (const int slot : loop_.streamed) {
      if (pointers_.contains(slot) && offset_ % 64 == 0)
        prefetcht0(ptr[pointers_[slot] + offset_ + kAhead]);
    }
    for (const Loop::Instruction& instruction : loop_.instructions) {
      for (const int operand : instruction.operands) {
        if (operand >= 0) ++values_[operand].readsLeft;
      }
    }
    for (int i = 0; i < std::ssize(values_); ++i) {
      const Loop::Instruction& instruction = loop_.instructions[i];
      if (instruction.kind == Kind::apply) apply(i, instruction.function, instruction.operands);
      if (instruction.kind == Kind::store) store(i);
      for (const int operand : instruction.operands) {
        if (operand >= 0) release(operand);
      }
    }
  }

  void release(int value) {
    Held& held = values_[value];
    if (--held.readsLeft > 0) return;
    maskPool().give(std::exchange(held.mask, -1));
    if (loop_.instructions[value].kind != Kind::uniform)
      vectors_.give(std::exchange(held.vector, -1));
  }

  void store(int now) {
    // A result may be the memory of an operand, so the loads that have waited cannot wait longer.
    for (int i = 0; i < now; ++i) {
      if (loop_.instructions[i].kind == Kind::load && values_[i].readsLeft > 0) inVector(i);
    }
    vmovups(at(loop_.instructions[now].slot), inVector(loop_.instructions[now].operands[0]));
  }

  Xmm inVector(int value) {
    Held& held = values_[value];
    if (held.vector >= 0) return vector(held.vector);
    const Xmm to = vector(held.vector = vectors_.take());
    if (loop_.instructions[value].kind == Kind::load) {
      vmovups(to, at(loop_.instructions[value].slot));
    } else if (wide_) {
      REGRAD_TYPED(vmovu, to | Xbyak::Opmask(held.mask) | T_z, ptr[rip + one_]);
    } else {
      vandps(to, vector(held.mask), ptr[rip + one_]);
    }
    return to;
  }

  /// Calls use(operand), with the memory itself for a load that nothing else reads.
  template <class Use>
  void withOperand(int value, Use use) {
    const Loop::Instruction& source = loop_.instructions[value];
    if (source.kind == Kind::load && values_[value].vector < 0 && values_[value].readsLeft == 1) {
      return use(at(source.slot));
    }
    use(inVector(value));
  }

  int inMask(int value) {
    if (values_[value].mask < 0) {
      const Xmm x = inVector(value);
      compare(values_[value].mask = maskPool().take(), x, vector(kZero), kUnequal);
    }
    return values_[value].mask;
  }

  void compare(int mask, const Xmm& a, const Xbyak::Operand& b, uint8_t predicate) {
    wide_ ? REGRAD_TYPED(vcmp, Xbyak::Opmask(mask), a, b, predicate)
          : REGRAD_TYPED(vcmp, vector(mask), a, b, predicate);
  }

  void blend(const Xmm& to, int mask, const Xbyak::Operand& yes, const Xmm& no) {
    wide_ ? REGRAD_TYPED(vblendm, to | Xbyak::Opmask(mask), no, yes)
          : REGRAD_TYPED(vblendv, to, no, yes, vector(mask));
  }

  /// The instructions give their second operand if either is NaN.
  void extreme(bool greatest, const Xmm& to, const Xmm& a, int bound) {
    const Xmm b = inVector(bound);
    greatest ? REGRAD_TYPED(vmax, to, b, a) : REGRAD_TYPED(vmin, to, b, a);
    if (loop_.instructions[bound].isNumber) return;
    compare(kSpare, b, b, kUnordered);
    blend(to, kSpare, b, to);
  }

  void applyToTruths(int result, Scalar function, const std::array<int, 3>& operands) {
    using enum Scalar;
    const int mask = values_[result].mask = maskPool().take();
    if (function == bitNot) return compare(mask, inVector(operands[0]), vector(kZero), kEqual);
    if (function != bitAnd && function != bitOr) {
      const Xmm a = inVector(operands[0]);
      const uint8_t predicate = function == equal ? kEqual : function == less ? kLess : kLessEqual;
      return withOperand(operands[1], [&](const auto& b) { compare(mask, a, b, predicate); });
    }
    const int a = inMask(operands[0]), b = inMask(operands[1]);
    if (wide_) {
      const Xbyak::Opmask to(mask), left(a), right(b);
      return function == bitAnd ? kandw(to, left, right) : korw(to, left, right);
    }
    function == bitAnd ? vandps(vector(mask), vector(a), vector(b))
                       : vorps(vector(mask), vector(a), vector(b));
  }

  void apply(int result, Scalar function, const std::array<int, 3>& operands) {
    using S = Scalar;
    constexpr uint8_t kToNearest = 8;  // with ties to even, and no exception
    constexpr std::array kTruths = {S::equal,  S::less,  S::lessEqual,
                                    S::bitAnd, S::bitOr, S::bitNot};
    if (std::ranges::count(kTruths, function) > 0) return applyToTruths(result, function, operands);
    const Xmm to = vector(values_[result].vector = vectors_.take());
    if (function == S::select) {
      const int mask = inMask(operands[0]);
      const Xmm no = inVector(operands[2]);
      return withOperand(operands[1], [&](const auto& yes) { blend(to, mask, yes, no); });
    }
    const Xmm a = inVector(operands[0]);
    switch (function) {
      case S::neg: return vxorps(to, a, ptr[rip + sign_]);
      case S::abs: vmovups(to, ptr[rip + sign_]); return vandnps(to, to, a);
      case S::sqrt: return REGRAD_TYPED(vsqrt, to, a);
      case S::round:
        return wide_ ? REGRAD_TYPED(vrndscale, to, a, kToNearest)
                     : REGRAD_TYPED(vround, to, a, kToNearest);
      case S::relu: return REGRAD_TYPED(vmax, to, vector(kZero), a);
      case S::add:
        return withOperand(operands[1], [&](const auto& b) { REGRAD_TYPED(vadd, to, a, b); });
      case S::sub:
        return withOperand(operands[1], [&](const auto& b) { REGRAD_TYPED(vsub, to, a, b); });
      case S::mul:
        return withOperand(operands[1], [&](const auto& b) { REGRAD_TYPED(vmul, to, a, b); });
      case S::div:
        return withOperand(operands[1], [&](const auto& b) { REGRAD_TYPED(vdiv, to, a, b); });
      case S::clamp: extreme(true, to, a, operands[1]); return extreme(false, to, to, operands[2]);
      default: return extreme(function == S::max, to, a, operands[1]);
    }
  }

  const Loop& loop_;  ///< only while it is constructed
  bool wide_, doubles_;
  Pool vectors_, masks_;
  std::vector<Held> values_;
  std::map<int, Xbyak::Reg64> pointers_;  ///< of the slots
  int64_t offset_ = 0;                    ///< of the vector within its group
  Xbyak::Label one_, sign_;
  Routine entry_ = nullptr;
};

}  // namespace

std::optional<Assembled> assemble(const Loop& loop) {
  if (vectorBytes() < 32) return std::nullopt;
  try {
    const auto code = std::make_shared<const Assembler>(loop, vectorBytes());
    return Assembled{code->entry(), code};
  } catch (const OutOfRegisters&) {
    return std::nullopt;
  } catch (const Xbyak::Error& error) {
    if (error != Xbyak::ERR_CANT_ALLOC && error != Xbyak::ERR_CANT_PROTECT) throw;
    return std::nullopt;
  }
}
#else
std::optional<Assembled> assemble(const Loop& /*loop*/) { return std::nullopt; }
#endif

}  // namespace regrad::kernels::tile::x86
