/* What the loader needs from Linux and its dynamic linker. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.h"

#define REGISTER "__hipRegisterFatBinary"
#define UNREGISTER "__hipUnregisterFatBinary"
#define IN_EVERY_RUNTIME "__hipRegisterSurface"
#define COMGR "libamd_comgr.so.3"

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
  if (!find_object(address, &object)) return NULL;
  return absolute_path(*object.name ? object.name : "/proc/self/exe");
}

/* The handle stays open, because closing the last one makes the dynamic linker go through every
   library in the process. */
static void *open_again(const struct object *object) {
  return dlopen(*object->name ? object->name : NULL, RTLD_LAZY | RTLD_NOLOAD);
}

/* Searches the runtime that has `function`, and its dependencies. */
static void *look_up_beside(const void *function, const char *name) {
  struct object runtime;
  void *handle = find_object(function, &runtime) ? open_again(&runtime) : NULL;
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

/* Whether the host was opened with RTLD_DEEPBIND, which puts its own libraries before the global
   scope. Nothing says so, but this loader was then opened in the same way, or has got a call that
   another loader in the global scope would have taken. */
static bool prefers_own_libraries(const void *global_function) {
  struct object self, first_loader;
  const void *entry_point = look_up("", NAME_OF(ENTRY_POINT));
  if (entry_point && find_object(entry_point, &first_loader) &&
      find_object(prefers_own_libraries, &self) && first_loader.dynamic != self.dynamic)
    return true;
  return dlsym(RTLD_DEFAULT, UNREGISTER) != global_function;
}

/* A process may hold several runtimes, and the host's other calls go to one of them. */
static void *register_function_of(const struct object *host) {
  void *bound = bound_function(host, UNREGISTER), *global = look_up("", UNREGISTER);
  void *found = NULL;
  /* The global scope comes first, which lets profilers in, unless the host bypasses it. */
  if (!global || (bound ? bound == global : !prefers_own_libraries(global)))
    found = look_up("", REGISTER);
  if (!found && bound) found = look_up_beside(bound, REGISTER);
  if (!found) found = look_up(host->name, REGISTER);
  /* The host may leave it to whoever loaded it to link the runtime. */
  if (!found) found = dlsym(RTLD_DEFAULT, REGISTER);
  return found;
}

/* Each of these functions came with its release. */
static enum runtime_age age_of(const void *runtime) {
  if (look_up_beside(runtime, "hipDrvLaunchKernelEx")) return ROCM_7;
  if (look_up_beside(runtime, "hipGetFuncBySymbol")) return ROCM_6_2;
  return look_up_beside(runtime, "hipGetDevicePropertiesR0600") ? ROCM_6_0 : ROCM_5;
}

struct runtime find_runtime(const void *address) {
  struct object host, owner;
  void *found = find_object(address, &host) ? register_function_of(&host) : NULL;
  struct runtime runtime = {0};
  if (found && find_object(found, &owner)) {
    explain("registers with %s", *owner.name ? owner.name : "the program");
    /* That may be a profiler, which passes the call on to the runtime. */
    const void *own = look_up_beside(found, IN_EVERY_RUNTIME);
    if (!own) own = look_up("", IN_EVERY_RUNTIME);
    if (!own) own = look_up(host.name, IN_EVERY_RUNTIME);
    if (!own) own = found;
    runtime = (struct runtime){found, own, age_of(own)};
  }
  dlerror();
  return runtime;
}

/* The first file with that name in the folders where the dynamic linker searches for `asker`. */
static char *search_folders_of(void *asker, const char *name) {
  Dl_serinfo sizes, *folders = NULL;
  if (!dlinfo(asker, RTLD_DI_SERINFOSIZE, &sizes) && (folders = malloc(sizes.dls_size)))
    *folders = sizes;
  char *path = NULL;
  unsigned count = folders && !dlinfo(asker, RTLD_DI_SERINFO, folders) ? folders->dls_cnt : 0;
  for (const Dl_serpath *next = count ? folders->dls_serpath : NULL; count-- && !path; next++) {
    path = new_text("%s/%s", next->dls_name, name);
    if (path && access(path, R_OK)) free(path), path = NULL;
  }
  free(folders);
  return path;
}

/* ldconfig's cache holds each library's path as text. */
static char *search_linker_cache(const char *name) {
  struct bytes cache;
  char *ending = new_text("/%s", name), *path = NULL;
  if (ending && map_file("/etc/ld.so.cache", &cache) && cache.size) {
    const unsigned char *start = memmem(cache.start, cache.size, ending, strlen(ending) + 1);
    while (start && start > cache.start && start[-1]) start--;
    if (start) path = new_text("%s", start);
    unmap_file(cache);
  }
  free(ending);
  return path;
}

/* The comgr that the runtime uses. Some link it. Others open it by name when they start, and get
   one that is open already, or else the first on their search path. */
static char *find_comgr(const struct runtime *runtime) {
  static const char function[] = "amd_comgr_get_version";
  const void *loaded = look_up_beside(runtime->address, function);
  /* The name is that of ROCm 6.4 and later. */
  if (!loaded && runtime->age < ROCM_7 && !look_up_beside(runtime->address, "hipStreamBatchMemOp"))
    return NULL;
  struct object object;
  if (!loaded) loaded = look_up(COMGR, function);
  if (loaded) return real_path(loaded);
  void *handle = find_object(runtime->address, &object) ? open_again(&object) : NULL;
  char *path = handle ? search_folders_of(handle, COMGR) : NULL;
  return path ? path : search_linker_cache(COMGR);
}

/* The runtime has the library comgr decompress bundles. Debian's comgr 7.0 has a cache that takes
   all compressed bundles for the same one, so that every library gets the first one's code. Unlike
   AMD's, it links LLVM 21 as a library. The file is read and not loaded, since loading LLVM takes
   longer than opening most libraries. */
bool confuses_compressed_bundles(const struct runtime *runtime) {
  enum { NAMES_END = 1 << 20 }; /* the names of a library's dependencies are near its start */
  static const char llvm[] = "libLLVM.so.21.";
  static const void *sound_runtime; /* the last one, so that a package's libraries ask only once */
  if (__atomic_load_n(&sound_runtime, __ATOMIC_RELAXED) == runtime->address) return false;
  char *path = find_comgr(runtime);
  struct bytes comgr;
  bool is_faulty = false;
  if (path && map_file(path, &comgr) && comgr.size) {
    size_t size = comgr.size < NAMES_END ? comgr.size : NAMES_END;
    is_faulty = memmem(comgr.start, size, llvm, strlen(llvm));
    unmap_file(comgr);
  }
  free(path);
  dlerror();
  if (!is_faulty) __atomic_store_n(&sound_runtime, runtime->address, __ATOMIC_RELAXED);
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
