/* While `launching` is set, saves each code object that the runtime loads in the working folder,
   and names it in `events`, if that is open. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The functions that use this come first in the symbol search, take a note, and pass the call on. */
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static FILE *events;
static int launching;
static const void *code;
static size_t code_size;

int hsa_code_object_reader_create_from_memory(const void *start, size_t size, void *reader) {
  code = start, code_size = size;
  return REAL(hsa_code_object_reader_create_from_memory)(start, size, reader);
}

int hsa_executable_load_agent_code_object(uint64_t executable, uint64_t gpu, uint64_t reader,
                                          const char *options, void *loaded) {
  static int count;
  int status = REAL(hsa_executable_load_agent_code_object)(executable, gpu, reader, options, loaded);
  if (status || !launching) return status;
  char name[32];
  sprintf(name, "%d.co", count++);
  FILE *copy = fopen(name, "w");
  if (!copy || fwrite(code, code_size, 1, copy) != 1 || fclose(copy)) abort();
  if (events) fprintf(events, "code %s\n", name);
  return status;
}
