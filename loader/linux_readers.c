/* What a library with a moved database calls in place of the C library's functions. Each answers
   as the original does, except about that library's own path and its database's variables. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

static int (*real_dladdr1)(const void *address, Dl_info *info, void **extra, int flags);
static char *(*real_secure_getenv)(const char *name);

/* A library seeks its database at its first use, when sys.path may be out of reach. */
__attribute__((constructor)) static void prepare(void) {
  real_dladdr1 = dlsym(RTLD_DEFAULT, "dladdr1");
  real_secure_getenv = dlsym(RTLD_DEFAULT, "secure_getenv");
  dlerror();
  remember_search_path();
}

static bool holds(const struct dl_phdr_info *info, const void *address) {
  for (const Elf64_Phdr *row = info->dlpi_phdr; row < info->dlpi_phdr + info->dlpi_phnum; row++)
    if (row->p_type == PT_LOAD && (uintptr_t)address - info->dlpi_addr - row->p_vaddr < row->p_memsz)
      return true;
  return false;
}

static size_t padded(size_t size) { return (size + 3) & ~(size_t)3; }

/* `context` starts with an address in the object, and becomes its note. */
static int take_note(struct dl_phdr_info *info, size_t size, void *context) {
  static const char owner[] = NAME_OF(ENTRY_POINT);
  struct bytes *note = context;
  if ((void)size, !holds(info, note->start)) return 0;
  for (const Elf64_Phdr *row = info->dlpi_phdr; row < info->dlpi_phdr + info->dlpi_phnum; row++) {
    if (row->p_type != PT_NOTE || row->p_align > 4) continue;
    const unsigned char *next = (const void *)(info->dlpi_addr + row->p_vaddr);
    for (const unsigned char *end = next + row->p_memsz; next + sizeof(Elf64_Nhdr) <= end;) {
      const Elf64_Nhdr *header = (const void *)next;
      const unsigned char *name = next + sizeof *header, *text = name + padded(header->n_namesz);
      next = text + padded(header->n_descsz);
      if (next <= end && header->n_namesz == sizeof owner && !memcmp(name, owner, sizeof owner))
        *note = (struct bytes){text, header->n_descsz};
    }
  }
  return 1;
}

struct bytes find_note(const void *address) {
  struct bytes note = {address, 0};
  dl_iterate_phdr(take_note, &note);
  return note;
}

static const struct reader *quietly_reader_at(const void *address) {
  int error = errno;
  const struct reader *reader = reader_at(address);
  errno = error;
  return reader;
}

EXPORTED int IN_PLACE_OF(dladdr)(const void *address, Dl_info *info) {
  int is_found = dladdr(address, info);
  const struct reader *reader = is_found ? quietly_reader_at(address) : NULL;
  if (reader) info->dli_fname = reader->mirrored_path;
  return is_found;
}

EXPORTED int IN_PLACE_OF(dladdr1)(const void *address, Dl_info *info, void **extra, int flags) {
  int is_found = real_dladdr1(address, info, extra, flags);
  const struct reader *reader = is_found ? quietly_reader_at(address) : NULL;
  if (reader) info->dli_fname = reader->mirrored_path;
  if (reader && flags == RTLD_DL_LINKMAP) {
    struct link_map map = *(struct link_map *)*extra;
    map.l_name = reader->mirrored_path;
    void *copy = lasting_copy(&map, sizeof map);
    if (copy) *extra = copy;
  }
  return is_found;
}

typedef int object_visitor(struct dl_phdr_info *info, size_t size, void *context);

struct iteration {
  object_visitor *visit;
  void *context;
  const void *caller;
  const struct reader *reader;
};

/* rocBLAS and others take any path with their name in it for their own. Another copy's database
   would be the wrong one, or have moved too, so those paths are blanked. */
static int visit_renamed(struct dl_phdr_info *info, size_t size, void *context) {
  const struct iteration *iteration = context;
  struct dl_phdr_info renamed = {0};
  if (size > sizeof renamed) size = sizeof renamed;
  memcpy(&renamed, info, size);
  if (holds(info, iteration->caller)) renamed.dlpi_name = iteration->reader->mirrored_path;
  else if (strstr(info->dlpi_name, iteration->reader->library)) renamed.dlpi_name = "";
  return iteration->visit(&renamed, size, iteration->context);
}

EXPORTED int IN_PLACE_OF(dl_iterate_phdr)(object_visitor *visit, void *context) {
  const void *caller = __builtin_return_address(0);
  struct iteration iteration = {visit, context, caller, quietly_reader_at(caller)};
  return iteration.reader ? dl_iterate_phdr(visit_renamed, &iteration)
                          : dl_iterate_phdr(visit, context);
}

static char *answer(const void *caller, const char *name, char *value) {
  if (!may_name_a_database(name)) return value;
  int error = errno;
  char *path = redirected_variable(caller, name, value);
  char *lasting = path ? lasting_copy(path, strlen(path) + 1) : NULL;
  free(path);
  errno = error;
  return lasting ? lasting : value;
}

EXPORTED char *IN_PLACE_OF(getenv)(const char *name) {
  return answer(__builtin_return_address(0), name, getenv(name));
}

EXPORTED char *IN_PLACE_OF(secure_getenv)(const char *name) {
  return answer(__builtin_return_address(0), name, real_secure_getenv(name));
}
