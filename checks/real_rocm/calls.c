/* Makes one real call into a ROCm library: `calls NAME FILE`. It is linked with the pretend driver,
   so no kernel runs. Each code object that the call loads is saved in the working folder. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../pretend_gpu/saved_code.h"
#include "call.h"

enum { N = 256, HALF = 2, FLOAT = 0, COMPUTE_FLOAT = 2 };

static void *a, *b, *c;

static void rocblas(void) {
  void *handle;
  CALL(rocblas_create_handle, (void **), &handle);
  call_sgemm(handle, N, a, b, c);
  /* A matrix product comes from the database; this comes from the library itself. */
  CALL(rocblas_saxpy, (void *, int, const float *, void *, int, void *, int), handle, N, &one, a, 1, b, 1);
}

static void hipblaslt(void) {
  void *handle, *layout, *product, *preference;
  uint64_t algorithm[32] = {0};
  int found = 0;
  CALL(hipblasLtCreate, (void **), &handle);
  CALL(hipblasLtMatrixLayoutCreate, (void **, int, uint64_t, uint64_t, int64_t), &layout, HALF, N, N, N);
  CALL(hipblasLtMatmulDescCreate, (void **, int, int), &product, COMPUTE_FLOAT, FLOAT);
  CALL(hipblasLtMatmulPreferenceCreate, (void **), &preference);
  CALL(hipblasLtMatmulAlgoGetHeuristic, (void *, void *, void *, void *, void *, void *, void *, int, void *, int *),
       handle, product, layout, layout, layout, layout, preference, 1, algorithm, &found);
  require("the search for an algorithm", found != 1);
  CALL(hipblasLtMatmul,
       (void *, void *, const float *, void *, void *, void *, void *, const float *, void *, void *, void *,
        void *, void *, void *, size_t, void *),
       handle, product, &one, a, layout, b, layout, &one, c, layout, c, layout, algorithm, NULL, 0, NULL);
}

static void rocsolver(void) {
  void *handle;
  CALL(rocblas_create_handle, (void **), &handle);
  CALL(rocsolver_sgetrf, (void *, int, int, void *, int, void *, void *), handle, N, N, a, N, b, c);
}

static void rocsparse(void) {
  void *handle;
  CALL(rocsparse_create_handle, (void **), &handle);
  CALL(rocsparse_saxpyi, (void *, int, const float *, void *, void *, void *, int), handle, N, &one, a, b, c, 0);
}

static void rocrand(void) {
  void *generator;
  CALL(rocrand_create_generator, (void **, int), &generator, PHILOX);
  CALL(rocrand_generate_uniform, (void *, void *, size_t), generator, a, N);
}

/* To choose among the solutions, this opens a model in the database. */
static void miopen(void) {
  void *handle, *image, *filter, *convolution;
  size_t count;
  CALL(miopenCreate, (void **), &handle);
  CALL(miopenCreateTensorDescriptor, (void **), &image);
  CALL(miopenCreateTensorDescriptor, (void **), &filter);
  CALL(miopenSet4dTensorDescriptor, (void *, int, int, int, int, int), image, 1, 1, 8, 8, 8);
  CALL(miopenSet4dTensorDescriptor, (void *, int, int, int, int, int), filter, 1, 8, 8, 1, 1);
  CALL(miopenCreateConvolutionDescriptor, (void **), &convolution);
  CALL(miopenConvolutionForwardGetSolutionCount, (void *, void *, void *, void *, void *, size_t *), handle, filter,
       image, convolution, image, &count);
}

/* The plan's kernels are sought in the database, and then compiled by the helper program. */
static void rocfft(void) {
  void *plan;
  size_t length = 8;
  setenv("ROCFFT_RTC_PROCESS", "1", 1);
  CALL(rocfft_setup, (void));
  CALL(rocfft_plan_create, (void **, int, int, int, size_t, size_t *, size_t, void *), &plan, 0, 0, 0, 1, &length, 1,
       NULL);
}

static void hipsparselt(void) {
  enum { COLUMN_MAJOR = 1, SPARSE_COMPUTE_FLOAT = 2, HIP_NO_TRANSPOSE = 0 };
  static _Alignas(16) char handle[16384], sparse[16384], dense[16384], product[16384], algorithm[16384];
  CALL(hipsparseLtInit, (void *), handle);
  CALL(hipsparseLtStructuredDescriptorInit, (void *, void *, int64_t, int64_t, int64_t, int, int, int, int), handle,
       sparse, N, N, N, 16, HALF, COLUMN_MAJOR, 0);
  CALL(hipsparseLtDenseDescriptorInit, (void *, void *, int64_t, int64_t, int64_t, int, int, int), handle, dense, N,
       N, N, 16, HALF, COLUMN_MAJOR);
  CALL(hipsparseLtMatmulDescriptorInit, (void *, void *, int, int, void *, void *, void *, void *, int), handle,
       product, HIP_NO_TRANSPOSE, HIP_NO_TRANSPOSE, sparse, dense, dense, dense, SPARSE_COMPUTE_FLOAT);
  CALL(hipsparseLtMatmulAlgSelectionInit, (void *, void *, void *, int), handle, algorithm, product, 0);
}

int main(int argc, char **argv) {
  static const struct { const char *name; void (*call)(void); } calls[] = {
      {"rocblas", rocblas},     {"hipblaslt", hipblaslt}, {"rocsolver", rocsolver},
      {"rocsparse", rocsparse}, {"rocrand", rocrand},     {"MIOpen", miopen},
      {"rocfft", rocfft},       {"hipsparselt", hipsparselt},
  };
  if (argc != 3) return 2;
  library = dlopen(argv[2], RTLD_LAZY | RTLD_GLOBAL);
  if (!library) return fprintf(stderr, "%s\n", dlerror()) > 0;
  CALL(hipMalloc, (void **, size_t), &a, N * N * sizeof(float));
  CALL(hipMalloc, (void **, size_t), &b, N * N * sizeof(float));
  CALL(hipMalloc, (void **, size_t), &c, N * N * sizeof(float));
  /* This makes the runtime load its own kernels, which are not the library's. */
  CALL(hipMemset, (void *, int, size_t), a, 0, 64);
  CALL(hipDeviceSynchronize, (void));
  launching = 1;
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
    if (!strcmp(argv[1], calls[i].name)) calls[i].call();
  CALL(hipDeviceSynchronize, (void));
  /* A launch that finds no code is often reported only here. */
  CALL(hipGetLastError, (void));
  _exit(0);
}
