/* What the loader needs from Linux and its dynamic linker. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader.h"

#define REGISTER "__hipRegisterFatBinary"
#define UNREGISTER "__hipUnregisterFatBinary"
#define SINCE_ROCM_6_2 "hipGetFuncBySymbol"

/* A library or program in memory. */
struct object {
  uintptr_t address, base;
  const char *name; /* empty for the program */
  const Elf64_Dyn *dynamic;
};

static int take_if_holder(struct dl_phdr_info *info, size_t size, void *context) {
  (void)size;
  struct object *object = context;
  *object = (struct object){object->address, info->dlpi_addr, info->dlpi_name, NULL};
  bool holds = false;
  for (const Elf64_Phdr *row = info->dlpi_phdr; row < info->dlpi_phdr + info->dlpi_phnum; row++) {
    uintptr_t start = object->base + row->p_vaddr;
    if (row->p_type == PT_DYNAMIC) object->dynamic = (const Elf64_Dyn *)start;
    if (row->p_type == PT_LOAD && object->address - start < row->p_memsz) holds = true;
  }
  return holds;
}

/* dladdr would do, but it reads the whole symbol table each time. */
static bool find_object(const void *address, struct object *object) {
  object->address = (uintptr_t)address;
  return dl_iterate_phdr(take_if_holder, object);
}

/* Searches an object that is open already, and its dependencies. For the program, that is
   everything in the global scope. */
static void *look_up(const char *object_name, const char *name) {
  void *handle = dlopen(*object_name ? object_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return NULL;
  void *found = dlsym(handle, name);
  dlclose(handle);
  return found;
}

bool find_binary(const void *address, struct binary *binary) {
  struct object object;
  if (!find_object(address, &object)) return false;
  const char *path = object.name;
  ssize_t length = 0;
  if (!*path) {
    /* Looked up by name, so that the loader asks for no newer C library than its host. */
    unsigned long (*getauxval)(unsigned long) = dlsym(RTLD_DEFAULT, "getauxval");
    if (getauxval && getauxval(AT_EXECFN)) path = (const char *)getauxval(AT_EXECFN);
    length = readlink("/proc/self/exe", binary->other_path, PATH_BYTES - 1);
  }
  binary->other_path[length > 0 ? length : 0] = 0;
  snprintf(binary->path, PATH_BYTES, "%s%s", strchr(path, '/') ? "" : "./", path);
  return true;
}

bool has_early_runtime(const void *address) {
  struct object host;
  bool is_early = find_object(address, &host) && !look_up("", SINCE_ROCM_6_2) &&
                  !look_up(host.name, SINCE_ROCM_6_2) && !dlsym(RTLD_DEFAULT, SINCE_ROCM_6_2);
  dlerror();
  return is_early;
}

static uintptr_t dynamic_value(const struct object *object, Elf64_Sxword tag) {
  for (const Elf64_Dyn *entry = object->dynamic; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

static const void *dynamic_table(const struct object *object, Elf64_Sxword tag) {
  uintptr_t value = dynamic_value(object, tag);
  /* The dynamic linker adds the load address only if it can write there. */
  return (const void *)(value < object->base ? object->base + value : value);
}

/* What the dynamic linker has bound the object's call of `name` to, if it has done so yet. */
static void *bound_function(const struct object *object, const char *name) {
  const Elf64_Rela *slots = dynamic_table(object, DT_JMPREL);
  const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
  const char *names = dynamic_table(object, DT_STRTAB);
  for (size_t i = 0; i < dynamic_value(object, DT_PLTRELSZ) / sizeof *slots; i++) {
    if (strcmp(names + symbols[ELF64_R_SYM(slots[i].r_info)].st_name, name)) continue;
    void *function = *(void **)(object->base + slots[i].r_offset);
    struct object owner;
    return find_object(function, &owner) && owner.dynamic != object->dynamic ? function : NULL;
  }
  return NULL;
}

/* A process may hold several runtimes, and the host's other calls go to one of them. */
register_function *find_runtime(const void *address) {
  struct object host, runtime;
  if (!find_object(address, &host)) return NULL;
  void *bound = bound_function(&host, UNREGISTER), *global = look_up("", UNREGISTER);
  void *found = NULL;
  /* The global scope comes first, which lets profilers in, unless the host has bypassed it. */
  if (!bound || !global || bound == global) found = look_up("", REGISTER);
  if (!found && bound && find_object(bound, &runtime)) found = look_up(runtime.name, REGISTER);
  if (!found) found = look_up(host.name, REGISTER);
  /* The host may leave it to whoever loaded it to link the runtime. */
  if (!found) found = dlsym(RTLD_DEFAULT, REGISTER);
  dlerror();
  if (found && find_object(found, &runtime))
    explain("registers with %s", *runtime.name ? runtime.name : "the program");
  return found;
}

bool map_file(const char *path, struct bytes *file) {
  *file = (struct bytes){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return !access(path, F_OK);
  off_t size = lseek(descriptor, 0, SEEK_END);
  void *start = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start != MAP_FAILED) *file = (struct bytes){start, (size_t)size};
  close(descriptor);
  return true;
}

void unmap_file(struct bytes file) {
  if (file.size) munmap((void *)file.start, file.size);
}

void expect_scattered_reads(struct bytes file, bool scattered) {
  madvise((void *)file.start, file.size, scattered ? MADV_RANDOM : MADV_NORMAL);
}

unsigned char *map_memory(size_t size) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

void *find_python_function(const char *name) {
  void *found = dlsym(RTLD_DEFAULT, name);
  dlerror();
  return found;
}

bool has_gpu_driver(void) { return !access("/dev/kfd", F_OK) || !access("/dev/dxg", F_OK); }
