/* The function through which a binary registers its GPU code, and what is remembered of each. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

enum { FAT_MAGIC = 0x48495046, SPLIT_MAGIC = 0x574B504B };

struct wrapper {
  uint32_t magic, version;
  const void *pointer; /* to a bundle, or to a marker */
  uint64_t index;      /* with a marker, the wrapper's position in its table */
};

/* This outlives its binary, so that opening the binary again takes no more memory. Only the
   binary's own constructors change it, and those run one at a time. */
struct host {
  struct host *earlier;
  char *path;
  /* For each wrapper that leads to the marker, one that leads to a bundle. */
  size_t replacement_count;
  struct wrapper *replacements;
  struct runtime runtime;
  uint64_t first_index;
  size_t marker_size;
  char marker_text[];
};

/* By the hash of the path. Each list only grows at its head, so threads need no lock, and a fork
   can leave none held. */
static struct host *hosts[512];

/* Not even a bundle: on that, each runtime tried gives a HIP error where it can. HIP 6.0 crashes
   when a variable is sought in a bundle with no device code. */
static unsigned char no_code[ALIGNMENT];
static const struct wrapper without_code = {FAT_MAGIC, 1, no_code, 0};

static bool make_replacements(struct host *host, const struct choice *choice) {
  size_t count = 0;
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (choice->packs[i].bundle_count > count) count = choice->packs[i].bundle_count;
  const void **bundles = calloc(count + 1, sizeof *bundles);
  host->replacements = bundles ? calloc(count + 1, sizeof *host->replacements) : NULL;
  if (host->replacements) {
    assemble(choice, bundles, host->replacement_count = count);
    for (size_t i = 0; i < count; i++)
      host->replacements[i] = (struct wrapper){FAT_MAGIC, 1, bundles[i] ? bundles[i] : no_code, 0};
  }
  free(bundles);
  return host->replacements;
}

static bool load_code(struct host *host, const struct marker *marker, const void *address) {
  struct choice *choice = calloc(1, sizeof *choice);
  if (!choice) return false;
  choice->marker = marker;
  choice->address = address;
  choice->path = host->path;
  choice->runtime = host->runtime;
  choice->pack_paths = calloc(marker->pack_count + 1, sizeof *choice->pack_paths);
  choice->packs = calloc(marker->pack_count + 1, sizeof *choice->packs);
  choice->is_sought = calloc(marker->pack_count + 1, sizeof *choice->is_sought);
  bool is_loaded = false;
  if (choice->packs && choice->pack_paths && choice->is_sought) {
    choose_packs(choice);
    advise(choice);
    is_loaded = make_replacements(host, choice);
    for (size_t i = 0; i < marker->pack_count; i++) free(choice->pack_paths[i]);
  }
  free(choice->pack_paths);
  free(choice->packs);
  free(choice->is_sought);
  free(choice);
  return is_loaded;
}

static struct host *new_host(char *path, const struct wrapper *wrapper, struct runtime runtime) {
  struct marker marker;
  if (!read_marker(wrapper->pointer, &marker)) return NULL;
  struct host *host = calloc(1, sizeof *host + marker.size);
  if (host) {
    host->path = path;
    host->runtime = runtime;
    host->first_index = wrapper->index;
    memcpy(host->marker_text, wrapper->pointer, host->marker_size = marker.size);
  }
  if (host && !load_code(host, &marker, wrapper)) {
    free(host);
    host = NULL;
  }
  free(marker.packs);
  return host;
}

/* Stops at the first difference, since the other marker may be shorter. */
static bool has_marker(const struct host *host, const char *marker_text) {
  size_t at = 0;
  while (at < host->marker_size && host->marker_text[at] == marker_text[at]) at++;
  return at == host->marker_size;
}

/* Finding the runtime is slow, so it is done once each time that the binary is opened: when its
   first wrapper comes, or comes again. Another runtime may need other bundles, so the binary then
   starts afresh. */
static struct host *host_of(const struct wrapper *wrapper) {
  char *path = opened_path(wrapper);
  if (!path) return NULL;
  struct host **list = &hosts[hash_text(HASH_START, path) % (sizeof hosts / sizeof *hosts)];
  struct host *host = __atomic_load_n(list, __ATOMIC_ACQUIRE);
  while (host && (strcmp(host->path, path) || !has_marker(host, wrapper->pointer)))
    host = host->earlier;
  bool is_opening = !host || wrapper->index == host->first_index;
  struct runtime runtime = is_opening ? find_runtime(wrapper) : host->runtime;
  if (host && host->runtime.register_bundle != runtime.register_bundle) host = NULL;
  if (host || !runtime.register_bundle || !(host = new_host(path, wrapper, runtime))) {
    free(path);
    return host;
  }
  host->earlier = __atomic_load_n(list, __ATOMIC_ACQUIRE);
  while (!__atomic_compare_exchange_n(list, &host->earlier, host, false, __ATOMIC_ACQ_REL,
                                      __ATOMIC_ACQUIRE))
    continue;
  return host;
}

static const struct wrapper *replacement_for(const struct host *host, uint64_t index) {
  return index < host->replacement_count ? &host->replacements[index] : &without_code;
}

/* ENTRY_POINT holds the loader's generation. Under RTLD_GLOBAL one package's loader may get
   another's calls, but only from the same generation, and it keeps nothing that they share. */
EXPORTED void *ENTRY_POINT(const struct wrapper *wrapper) {
  if (wrapper->magic == SPLIT_MAGIC) {
    struct host *host = host_of(wrapper);
    if (host) return host->runtime.register_bundle(replacement_for(host, wrapper->index));
  } else { /* this bundle has stayed in the binary */
    struct runtime runtime = find_runtime(wrapper);
    if (runtime.register_bundle) return runtime.register_bundle(wrapper);
  }
  warn_once("cannot register GPU code: the HIP runtime is missing, or memory ran out");
  return NULL;
}
