// One of a library's two translation units: -DUNIT=1 or 2. Their statics have the same names.
#include "../../fixtures/project/src/hip.h"

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define OWN(name) JOIN(name, UNIT)

extern "C" {
int hipMalloc(void **, size_t), hipFree(void *), hipDeviceSynchronize(), hipGetLastError();
int hipMemcpy(void *, const void *, size_t, int);
int hipMemcpyToSymbol(const void *, const void *, size_t, size_t, int);
int hipMemcpyFromSymbol(void *, const void *, size_t, size_t, int);
int printf(const char *, ...);
}
enum { COUNT = 128, TO_DEVICE = 1, TO_HOST = 2 };

static __device__ unsigned counter = 10 * UNIT;
static __constant__ unsigned factors[4];
__attribute__((managed)) unsigned OWN(total) = 100 * UNIT;

// These come before the kernel: with -fgpu-rdc, clang must know early that the host uses a static.
static int set_factors(const unsigned *values) {
  return hipMemcpyToSymbol(factors, values, sizeof factors, 0, TO_DEVICE);
}
static int read_counter(unsigned *value) {
  return hipMemcpyFromSymbol(value, &counter, sizeof counter, 0, TO_HOST);
}

// With -fgpu-rdc, each unit's kernel calls a function of the other.
__device__ unsigned mix1(unsigned), mix2(unsigned);
__device__ unsigned OWN(mix)(unsigned value) { return value ^ (0x5EED0000 + UNIT); }
#if defined(CALLS_OTHER_UNIT) == (UNIT == 1)
#define MIX mix2
#else
#define MIX mix1
#endif

struct Work {
  unsigned values[COUNT];
  char target[32];
};

static __global__ void apply(Work *work) {
  work->values[lane()] = MIX(work->values[lane()] * factors[lane() % 4] + UNIT);
  if (lane()) return;
  counter += 1;
  OWN(total) += counter;
#ifdef __HIP_DEVICE_COMPILE__
  __builtin_memcpy(work->target, __amdgcn_processor__, sizeof __amdgcn_processor__);
#endif
}

// Prints the target of the code that ran, the two variables and the values. Returns HIP's error.
EXPORT int OWN(unit)() {
  const unsigned chosen[] = {3 * UNIT, 5, 7, 11};
  Work work = {}, *on_device;
  unsigned counted;
  for (unsigned i = 0; i < COUNT; i++) work.values[i] = i * i;
  OWN(total) += 5;
  if (int error = hipMalloc((void **)&on_device, sizeof work)) return error;
  if (int error = hipMemcpy(on_device, &work, sizeof work, TO_DEVICE)) return error;
  if (int error = set_factors(chosen)) return error;
  apply<<<1, COUNT>>>(on_device);
  if (int error = hipGetLastError()) return error;
  if (int error = hipDeviceSynchronize()) return error;
  if (int error = hipMemcpy(&work, on_device, sizeof work, TO_HOST)) return error;
  if (int error = read_counter(&counted)) return error;
  printf("result %s %u %u", work.target, counted, OWN(total));
  for (unsigned value : work.values) printf(" %u", value);
  printf("\n");
  return hipFree(on_device);
}
