"""Compares src/comm/mpi_abi.hpp with an MPI's own header and library."""

import re

from support.installed import run
from support.paths import ROOT

PROGRAM = """
#include <dlfcn.h>
#include <mpi.h>

#include <cassert>
#include <type_traits>

#include "comm/mpi_abi.hpp"

using Abi = regrad::comm::ABI;

// A type of mpi.h, with Regrad's types for handles and for a status.
template <class T> constexpr bool isHandle =
    std::is_same_v<T, MPI_Comm> || std::is_same_v<T, MPI_Datatype> ||
    std::is_same_v<T, MPI_Request>;
template <class T> struct Ours { using Type = T; };
template <class T> using Our =
    std::conditional_t<isHandle<T> && std::is_pointer_v<T>, void*, typename Ours<T>::Type>;
template <> struct Ours<MPI_Status> { using Type = Abi::Status; };
template <class T> struct Ours<T*> { using Type = Our<T>*; };
template <class T> struct Ours<const T> { using Type = const Our<T>; };
template <class R, class... A> struct Ours<R(A...)> { using Type = R(Our<A>...); };

static_assert(sizeof(Abi::Status) == sizeof(MPI_Status));
static_assert(alignof(Abi::Status) == alignof(MPI_Status));
static_assert(offsetof(Abi::Status, source) == offsetof(MPI_Status, MPI_SOURCE));
static_assert(offsetof(Abi::Status, tag) == offsetof(MPI_Status, MPI_TAG));
static_assert(offsetof(Abi::Status, error) == offsetof(MPI_Status, MPI_ERROR));
static_assert(Abi::kAnySource == MPI_ANY_SOURCE);
static_assert(Abi::kThreadSerialized == MPI_THREAD_SERIALIZED);

struct Symbol {
  void* address;
  template <class T> operator T*() const { return reinterpret_cast<T*>(address); }
};
Symbol find(const char* name) { return {dlsym(RTLD_DEFAULT, name)}; }

#define COMPARE(member, function) \\
  static_assert(std::is_same_v<decltype(mpi.member), Our<decltype(&function)>>); \\
  assert((void*)mpi.member == (void*)&function);

int main() {
  const regrad::comm::MpiCalls<Abi, find> mpi;
  assert(mpi.world == MPI_COMM_WORLD && mpi.self == MPI_COMM_SELF && mpi.byte == MPI_BYTE);
  assert(find(Abi::kMark).address != nullptr);
  FUNCTIONS
}
"""


def compare_with_header(folder, abi, *flags):
    declarations = (ROOT / "src/comm/mpi_abi.hpp").read_text()
    functions = re.findall(r'\(\*(\w+)\)\([^;]*find\("(\w+)"\)', declarations)
    assert len(functions) == declarations.count('"MPI_') > 0
    lines = "\n".join(f"COMPARE({member}, {name})" for member, name in functions)
    (folder / "compare.cpp").write_text(PROGRAM.replace("ABI", abi).replace("FUNCTIONS", lines))
    only_c = ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
    run(folder, "c++", "-std=c++20", *only_c, f"-I{ROOT}/src", "compare.cpp", *flags)
    run(folder, "./a.out")
