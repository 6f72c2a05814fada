#pragma once

#include <cstddef>

// What Regrad uses of the two binary interfaces of MPI, so that building needs neither.
// tests/python/distributed/test_mpi_interfaces.py compares all of it with each one's mpi.h.
// `find` takes the name of a symbol, and gives its address as any pointer.

namespace regrad::comm {

/// Of Open MPI 3 to 5.
struct OpenMpiAbi {
  using Handle = void*;
  struct Status {
    int source, tag, error, cancelled;
    size_t bytes;
  };
  static constexpr int kAnySource = -1;
  static constexpr int kThreadSerialized = 2;
  /// A symbol that tells this interface from others.
  static constexpr const char* kMark = "ompi_mpi_comm_world";

  explicit OpenMpiAbi(auto find)
      : world(find(kMark)), self(find("ompi_mpi_comm_self")), byte(find("ompi_mpi_byte")) {}

  Handle world, self, byte;
};

/// Of MPICH 3.1 and later, which Intel MPI, Cray MPICH and MVAPICH share.
struct MpichAbi {
  using Handle = int;
  struct Status {
    int countLow, countHighAndCancelled, source, tag, error;
  };
  static constexpr int kAnySource = -2;
  static constexpr int kThreadSerialized = 2;
  /// It is part of the interface, since mpi.h defines MPI_DUP_FN as this.
  static constexpr const char* kMark = "MPIR_Dup_fn";

  explicit MpichAbi(auto /*find*/) {}

  Handle world = 0x44000000, self = 0x44000001, byte = 0x4c00010d;
};

/// MPI ends the job on any error of its own, so nobody reads the codes that these return.
template <class Abi, auto find>
struct MpiCalls : Abi {
  using Handle = Abi::Handle;
  using Status = Abi::Status;
  using Copy = int(Handle, int, void*, void*, void*, int* copies);
  using Delete = int(Handle, int, void* value, void*);

  MpiCalls() : Abi(find) {}

  int (*initialized)(int*) = find("MPI_Initialized");
  int (*finalized)(int*) = find("MPI_Finalized");
  int (*initThread)(int*, char***, int, int*) = find("MPI_Init_thread");
  int (*queryThread)(int*) = find("MPI_Query_thread");
  int (*finalize)() = find("MPI_Finalize");
  int (*duplicate)(Handle, Handle*) = find("MPI_Comm_dup");
  int (*rank)(Handle, int*) = find("MPI_Comm_rank");
  int (*size)(Handle, int*) = find("MPI_Comm_size");
  int (*createKey)(Copy*, Delete*, int*, void*) = find("MPI_Comm_create_keyval");
  int (*setAttribute)(Handle, int, void*) = find("MPI_Comm_set_attr");
  int (*isend)(const void*, int, Handle, int, int, Handle, Handle*) = find("MPI_Isend");
  int (*irecv)(void*, int, Handle, int, int, Handle, Handle*) = find("MPI_Irecv");
  int (*recv)(void*, int, Handle, int, int, Handle, Status*) = find("MPI_Recv");
  int (*test)(Handle*, int*, Status*) = find("MPI_Test");
  int (*iprobe)(int, int, Handle, int*, Status*) = find("MPI_Iprobe");
  int (*count)(const Status*, Handle, int*) = find("MPI_Get_count");
};

}  // namespace regrad::comm
