/* Preloaded, it counts the calls of malloc and its kin, on all threads. It needs glibc. */
#include <errno.h>
#include <stddef.h>

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

static _Atomic long calls;

void* malloc(size_t size) { return ++calls, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++calls, __libc_calloc(count, size); }
void* realloc(void* memory, size_t size) { return ++calls, __libc_realloc(memory, size); }
void* memalign(size_t alignment, size_t size) { return ++calls, __libc_memalign(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void** memory, size_t alignment, size_t size) {
  *memory = memalign(alignment, size);
  return *memory != NULL ? 0 : ENOMEM;
}

/* Calls a function of regrad.h that takes up to six pointers or sizes. Returns -1 if that fails. */
typedef void* Function(void*, void*, void*, void*, void*, void*);
long allocations_in(Function* function, void* a, void* b, void* c, void* d, void* e, void* f) {
  const long before = calls;
  return function(a, b, c, d, e, f) == NULL ? calls - before : -1;
}
