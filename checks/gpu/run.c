/* Does one job on the first GPU, and prints lines that start with "result": `run JOB [LIBRARY]`.
   It is linked with the HIP runtime. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../real_rocm/call.h"

enum { N = 32, TO_DEVICE = 1, TO_HOST = 2 };
int hipGetDevicePropertiesR0600(void *, int), hipMalloc(void **, size_t);
int hipMemcpy(void *, const void *, size_t, int);

static const char *path;

static void open_library(void) {
  if (!(library = dlopen(path, RTLD_NOW))) exit(fprintf(stderr, "%s\n", dlerror()) > 0);
}

static void target(void) {
  struct { char before[1160], target[256], after[1024]; } properties;
  require("the search for a GPU", hipGetDevicePropertiesR0600(&properties, 0));
  printf("result %s\n", properties.target);
}

static void units(void) {
  open_library();
  CALL(unit1, (void));
  CALL(unit2, (void));
}

static void reopen(void) {
  units();
  dlclose(library);
  require("closing the library", dlopen(path, RTLD_NOW | RTLD_NOLOAD) != NULL);
  units();
}

/* A matrix on the GPU, whose element number i is i % period. */
static void *matrix(int period) {
  float values[N * N];
  void *on_device;
  for (int i = 0; i < N * N; i++) values[i] = i % period;
  require("hipMalloc", hipMalloc(&on_device, sizeof values));
  require("hipMemcpy", hipMemcpy(on_device, values, sizeof values, TO_DEVICE));
  return on_device;
}

/* Floats are printed as their bits. */
static void print_matrix(const void *on_device) {
  unsigned values[N * N];
  require("hipMemcpy", hipMemcpy(values, on_device, sizeof values, TO_HOST));
  printf("result");
  for (int i = 0; i < N * N; i++) printf(" %u", values[i]);
  printf("\n");
}

static void sgemm(void) {
  void *handle, *product = matrix(3);
  open_library();
  CALL(rocblas_create_handle, (void **), &handle);
  call_sgemm(handle, N, matrix(7), matrix(5), product);
  print_matrix(product);
}

static void philox(void) {
  void *generator, *numbers = matrix(1);
  open_library();
  CALL(rocrand_create_generator, (void **, int), &generator, PHILOX);
  CALL(rocrand_set_seed, (void *, unsigned long long), generator, 42);
  CALL(rocrand_generate, (void *, void *, size_t), generator, numbers, N * N);
  print_matrix(numbers);
}

int main(int argc, char **argv) {
  static const struct { const char *name; void (*run)(void); } jobs[] = {
      {"target", target}, {"units", units}, {"reopen", reopen}, {"sgemm", sgemm}, {"philox", philox},
  };
  path = argv[argc - 1];
  for (size_t i = 0; argc > 1 && i < sizeof jobs / sizeof *jobs; i++)
    if (!strcmp(argv[1], jobs[i].name)) jobs[i].run();
  fflush(stdout);
  _exit(0);
}
