// Stands ahead of every kernel. A kernel may start while the one before it still runs, and until it has passed
// AWAIT_INPUTS() it reads only constants and writes no global memory.

// A status word that is not aligned to 8 bytes asks for a profile: the word after it takes the time at which the
// kernel could first go ahead, inverted.
static __device__ __forceinline__ void note_start(unsigned* status) {
  if (((unsigned long long)status & 4) == 0 || threadIdx.x != 0 || blockIdx.x != 0) return;
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  asm volatile("red.global.max.u64 [%0], %1;" ::"l"(status + 1), "l"(~now));
}

// Letting the next kernel start any sooner crowds the multiprocessors, so only small kernels do, by START_NEXT().
#if __CUDA_ARCH__ >= 900
#define AWAIT_INPUTS()                                                                 \
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory"); \
  note_start(status)
#else
#define AWAIT_INPUTS() note_start(status)
#endif
