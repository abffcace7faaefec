/* What the loader needs from Linux and its dynamic linker. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.h"

#define REGISTER "__hipRegisterFatBinary"
#define UNREGISTER "__hipUnregisterFatBinary"
#define SINCE_ROCM_6_2 "hipGetFuncBySymbol"
#define SINCE_ROCM_7 "hipDrvLaunchKernelEx"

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

/* What `_dl_find_object` fills in. */
struct found_object {
  unsigned long long flags;
  void *start, *end;
  const struct link_map *map;
  unsigned long long unused[16];
};

/* Searches an object that is open already, and its dependencies. For the program, that is
   everything in the global scope. */
static void *look_up(const char *object_name, const char *name) {
  void *handle = dlopen(*object_name ? object_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return NULL;
  void *found = dlsym(handle, name);
  dlclose(handle);
  return found;
}

/* Functions of the C library are looked up by name if they are newer than the oldest that a host
   may ask for. This one, of glibc 2.35, does not go through every library in the process. */
static int (*find_object_quickly)(const void *address, struct found_object *found);
static unsigned long (*auxiliary_value)(unsigned long type);

__attribute__((constructor)) static void find_newer_functions(void) {
  find_object_quickly = dlsym(RTLD_DEFAULT, "_dl_find_object");
  auxiliary_value = dlsym(RTLD_DEFAULT, "getauxval");
  dlerror();
}

/* dladdr would do, but it reads the whole symbol table each time. */
static bool find_object(const void *address, struct object *object) {
  struct found_object found;
  object->address = (uintptr_t)address;
  if (!find_object_quickly || find_object_quickly(address, &found))
    return dl_iterate_phdr(take_if_holder, object);
  *object = (struct object){object->address, found.map->l_addr, found.map->l_name, found.map->l_ld};
  return true;
}

char *opened_path(const void *address) {
  struct object object;
  if (!find_object(address, &object)) return NULL;
  const char *path = object.name;
  if (!*path && auxiliary_value && auxiliary_value(AT_EXECFN))
    path = (const char *)auxiliary_value(AT_EXECFN);
  return new_text("%s%s", strchr(path, '/') ? "" : "./", path);
}

char *real_path(const void *address) {
  struct object object;
  char *path = find_object(address, &object) ? malloc(PATH_MAX) : NULL;
  if (!path || realpath(*object.name ? object.name : "/proc/self/exe", path)) return path;
  free(path);
  return NULL;
}

/* Searches the runtime that has `function`. It stays open, because closing the last handle makes
   the dynamic linker go through every library in the process. */
static void *look_up_beside(const void *function, const char *name) {
  struct object runtime;
  if (!find_object(function, &runtime)) return NULL;
  void *handle = dlopen(*runtime.name ? runtime.name : NULL, RTLD_LAZY | RTLD_NOLOAD);
  return handle ? dlsym(handle, name) : NULL;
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
static void *register_function_of(const struct object *host) {
  void *bound = bound_function(host, UNREGISTER), *global = look_up("", UNREGISTER);
  void *found = NULL;
  /* The global scope comes first, which lets profilers in, unless the host has bypassed it. */
  if (!bound || !global || bound == global) found = look_up("", REGISTER);
  if (!found && bound) found = look_up_beside(bound, REGISTER);
  if (!found) found = look_up(host->name, REGISTER);
  /* The host may leave it to whoever loaded it to link the runtime. */
  if (!found) found = dlsym(RTLD_DEFAULT, REGISTER);
  dlerror();
  return found;
}

register_function *find_runtime(const void *address) {
  struct object host, runtime;
  void *found = find_object(address, &host) ? register_function_of(&host) : NULL;
  if (found && find_object(found, &runtime))
    explain("registers with %s", *runtime.name ? runtime.name : "the program");
  return found;
}

/* `registering` may be a profiler's function, which leaves the rest to a runtime further on. */
static void *runtime_function(const struct object *host, const void *registering, const char *name) {
  void *found = look_up_beside(registering, name);
  if (!found) found = look_up("", name);
  if (!found) found = look_up(host->name, name);
  dlerror();
  return found;
}

bool has_early_runtime(const void *address) {
  struct object host;
  void *registering = find_object(address, &host) ? register_function_of(&host) : NULL;
  return registering && !runtime_function(&host, registering, SINCE_ROCM_6_2);
}

/* HIP 6 has the library comgr decompress bundles. Debian pairs it with a comgr 7.0 whose cache takes
   all compressed bundles for the same one, so that every library gets the first one's code. AMD
   never built that pair: it shows in a comgr for LLVM 21. The file is read and not loaded, since
   loading LLVM takes longer than opening most libraries. */
bool confuses_compressed_bundles(const void *address) {
  enum { NAMES_END = 1 << 20 }; /* the names of a library's dependencies are near its start */
  static const char llvm[] = "libLLVM.so.21.";
  struct object host;
  void *registering = find_object(address, &host) ? register_function_of(&host) : NULL;
  if (!registering || runtime_function(&host, registering, SINCE_ROCM_7)) return false;
  void *own = runtime_function(&host, registering, SINCE_ROCM_6_2);
  char *runtime = own ? real_path(own) : NULL, *path = NULL;
  if (runtime) path = new_text("%.*s/libamd_comgr.so.3", (int)(strrchr(runtime, '/') - runtime), runtime);
  struct file comgr;
  bool is_faulty = false;
  if (path && map_file(path, &comgr) && comgr.content.size) {
    size_t size = comgr.content.size < NAMES_END ? comgr.content.size : NAMES_END;
    is_faulty = memmem(comgr.content.start, size, llvm, strlen(llvm));
    unmap_file(comgr.content);
  }
  free(runtime);
  free(path);
  return is_faulty;
}

decoder *find_decoder(void) {
  void *zstd = dlopen("libzstd.so.1", RTLD_LAZY | RTLD_LOCAL);
  decoder *found = zstd ? dlsym(zstd, "ZSTD_decompress") : NULL;
  dlerror();
  return found;
}

void *find_python_function(const char *name) {
  void *found = dlsym(RTLD_DEFAULT, name);
  dlerror();
  return found;
}

bool has_gpu_driver(void) { return !access("/dev/kfd", F_OK) || !access("/dev/dxg", F_OK); }
