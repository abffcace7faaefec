/* Calls into an open ROCm library, without its headers. Any failure ends the program. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_TRANSPOSE = 111, PHILOX = 404 };

static void *library;
static const float one = 1;

static void *symbol(void *scope, const char *name) {
  void *found = dlsym(scope, name);
  if (!found) exit(fprintf(stderr, "%s\n", dlerror()) > 0);
  return found;
}

/* Each function is given its parameters' types here. */
#define CALL(name, types, ...) require(#name, ((int(*) types)symbol(library, #name))(__VA_ARGS__))

static void require(const char *name, int status) {
  if (status) exit(fprintf(stderr, "%s gave status %d\n", name, status) > 0);
}

/* Adds the product of the square matrices `a` and `b` to `c`. */
static void call_sgemm(void *handle, int n, void *a, void *b, void *c) {
  CALL(rocblas_sgemm,
       (void *, int, int, int, int, int, const float *, void *, int, void *, int, const float *, void *, int),
       handle, NO_TRANSPOSE, NO_TRANSPOSE, n, n, n, &one, a, n, b, n, &one, c, n);
}
