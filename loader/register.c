/* The loader's one exported function, and what it remembers about each binary. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

enum { FAT_MAGIC = 0x48495046, SPLIT_MAGIC = 0x574B504B };

struct wrapper {
  uint32_t magic, version;
  const void *pointer; /* to a bundle, or to a marker */
  uint64_t index;      /* with a marker, the wrapper's position in its table */
};

/* A wrapper that leads to a bundle, in the place of one that leads to a marker. */
struct replacement {
  struct replacement *earlier;
  uint64_t index;
  struct wrapper wrapper;
};

/* This outlives its binary, so that opening the binary again takes no more memory. Only the
   binary's own constructors change it, and those run one at a time. */
struct host {
  struct host *earlier;
  struct binary binary;
  struct marker marker;
  struct choice choice;
  struct replacement *replacements;
  /* The runtime may be another one each time that the binary is opened. */
  register_function *runtime;
  uint64_t first_index;
  char marker_text[];
};

/* It only grows at its head, so threads need no lock, and a fork can leave none held. */
static struct host *hosts;

static struct host *add_host(const struct binary *binary, const struct wrapper *wrapper) {
  const char *marker_text = wrapper->pointer;
  struct marker marker;
  if (!read_marker(marker_text, &marker)) return NULL;
  free(marker.packs);
  struct host *host = calloc(1, sizeof *host + marker.size);
  if (!host) return NULL;
  host->binary = *binary;
  memcpy(host->marker_text, marker_text, marker.size);
  if (!read_marker(host->marker_text, &host->marker) ||
      !choose_packs(&host->marker, binary, has_early_runtime(wrapper), &host->choice))
    return NULL;
  host->earlier = __atomic_load_n(&hosts, __ATOMIC_ACQUIRE);
  while (!__atomic_compare_exchange_n(&hosts, &host->earlier, host, false, __ATOMIC_ACQ_REL,
                                      __ATOMIC_ACQUIRE))
    continue;
  return host;
}

/* Stops at the first difference, since the other marker may be shorter. */
static bool has_marker(const struct host *host, const char *marker_text) {
  size_t at = 0;
  while (at < host->marker.size && host->marker_text[at] == marker_text[at]) at++;
  return at == host->marker.size;
}

static struct host *host_of(const struct wrapper *wrapper) {
  struct binary binary;
  if (!find_binary(wrapper, &binary)) return NULL;
  for (struct host *host = __atomic_load_n(&hosts, __ATOMIC_ACQUIRE); host; host = host->earlier)
    if (!strcmp(host->binary.path, binary.path) && has_marker(host, wrapper->pointer)) return host;
  return add_host(&binary, wrapper);
}

/* Not even a bundle: on that, each runtime tried gives a HIP error where it can. HIP 6.0 crashes
   when a variable is sought in a bundle with no device code. */
static const unsigned char no_code[ALIGNMENT];

static const void *bundle_for(const struct host *host, uint64_t index) {
  struct bundle *parts = calloc(host->marker.pack_count + 1, sizeof *parts);
  if (!parts) return NULL;
  size_t count = 0;
  for (size_t i = 0; i < host->marker.pack_count; i++)
    count += find_bundle(&host->choice.packs[i], index, &parts[count]);
  const char *placeholders = host->choice.placeholders;
  const void *bundle = count ? parts[0].whole.start : no_code;
  if (count > 1 || (count && *placeholders)) bundle = join_bundles(parts, count, placeholders);
  free(parts);
  if (bundle) return bundle;
  warn_once("%s has too little memory to join its GPU code", host->marker.project);
  return no_code;
}

static const struct wrapper *replacement_for(struct host *host, uint64_t index) {
  for (struct replacement *known = host->replacements; known; known = known->earlier)
    if (known->index == index) return &known->wrapper;
  struct replacement *added = malloc(sizeof *added);
  if (!added) return NULL;
  const void *bundle = bundle_for(host, index);
  *added = (struct replacement){host->replacements, index, {FAT_MAGIC, 1, bundle, 0}};
  host->replacements = added;
  return &added->wrapper;
}

/* Finding the runtime is slow, so it is done once each time that the binary is opened: when its
   first wrapper comes, or comes again. */
static register_function *runtime_of(struct host *host, const struct wrapper *wrapper) {
  if (!host->runtime || wrapper->index == host->first_index) {
    host->runtime = find_runtime(wrapper);
    host->first_index = wrapper->index;
  }
  return host->runtime;
}

/* ENTRY_POINT holds the loader's generation. Under RTLD_GLOBAL one package's loader may get
   another's calls, but only from the same generation, and it keeps nothing that they share. */
EXPORTED void *ENTRY_POINT(const struct wrapper *wrapper) {
  register_function *runtime;
  if (wrapper->magic == SPLIT_MAGIC) {
    struct host *host = host_of(wrapper);
    runtime = host ? runtime_of(host, wrapper) : NULL;
    wrapper = runtime ? replacement_for(host, wrapper->index) : NULL;
  } else {
    runtime = find_runtime(wrapper); /* this bundle has stayed in the binary */
  }
  if (runtime && wrapper) return runtime(wrapper);
  warn_once("cannot register GPU code: the HIP runtime is missing, or memory ran out");
  return NULL;
}
