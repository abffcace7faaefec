/* Find out which GPUs the HIP runtime will list, without starting it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.h"

#ifndef _WIN32
#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

/* As the driver writes them: 110001 is gfx1101, and 0 is a processor. */
typedef unsigned long gfx_version;

/* Reads decimal digits. The C library's own function has a new symbol version in new releases. */
static bool take_number(const char **text, unsigned long *number) {
  const char *start = *text;
  for (*number = 0; **text >= '0' && **text <= '9'; ++*text) *number = *number * 10 + **text - '0';
  return *text > start;
}

static bool take_text(const char **text, const char *expected) {
  if (strncmp(*text, expected, strlen(expected))) return false;
  *text += strlen(expected);
  return true;
}

static void apply_override(const char *variable, gfx_version *version) {
  const char *text = getenv(variable);
  unsigned long major, minor, stepping;
  if (text && take_number(&text, &major) && take_text(&text, ".") && take_number(&text, &minor) &&
      take_text(&text, ".") && take_number(&text, &stepping))
    *version = major * 10000 + minor * 100 + stepping;
}

static uint64_t major_bit(gfx_version version) { return 1ull << (version / 10000 % 64); }

/* Returns false for a GPU whose version an old driver does not tell. */
static bool read_version(FILE *properties, gfx_version *version) {
  unsigned long simd_count = 0;
  *version = 0;
  for (char line[256]; fgets(line, sizeof line, properties);) {
    const char *rest = line;
    if (take_text(&rest, "gfx_target_version ")) take_number(&rest, version);
    else if (take_text(&rest, "simd_count ")) take_number(&rest, &simd_count);
  }
  return *version || !simd_count;
}

static void add_gpu(struct machine *machine, gfx_version version, unsigned node) {
  char own_override[64];
  snprintf(own_override, sizeof own_override, OVERRIDE "_%u", node);
  machine->majors |= major_bit(version);
  apply_override(OVERRIDE, &version);
  machine->majors |= major_bit(version);
  apply_override(own_override, &version);
  machine->majors |= major_bit(version);
  snprintf(machine->gpus[machine->count++], sizeof *machine->gpus, "gfx%lu%lx%lx",
           version / 10000 % 100, version / 100 % 100, version % 100);
}

/* Returns false if the driver's list is missing or in doubt. */
static bool read_topology(struct machine *machine) {
  unsigned readable_nodes = 0;
  for (unsigned node = 0;; node++) {
    char path[128];
    snprintf(path, sizeof path, NODES "/%u/properties", node);
    if (access(path, F_OK)) return machine->count > 0;
    FILE *properties = fopen(path, "r");
    if (!properties) continue;
    gfx_version version;
    bool is_known = read_version(properties, &version), is_readable = !ferror(properties);
    fclose(properties);
    if (!is_readable) continue; /* a container may not read the GPUs that it was not given */
    if (!is_known || machine->count == MOST_GPUS) return false;
    if (version) add_gpu(machine, version, readable_nodes);
    readable_nodes++;
  }
}

/* A list of positions filters and reorders the GPUs. One that names UUIDs is not followed. */
static void apply_visibility(struct machine *machine, const char *list) {
  if (!list || strstr(list, "GPU-")) return;
  struct machine all = *machine;
  machine->count = 0;
  for (unsigned long position; take_number(&list, &position) && position < all.count;) {
    memcpy(machine->gpus[machine->count++], all.gpus[position], sizeof *all.gpus);
    if (machine->count == all.count || !take_text(&list, ",")) return;
    while (take_text(&list, " ")) continue;
  }
}
#endif

void read_machine(struct machine *machine) {
  *machine = (struct machine){.has_driver = has_gpu_driver()};
#ifndef _WIN32
  /* Under WSL and on a simulator, the runtime takes its GPUs from elsewhere. */
  bool is_elsewhere = !access("/dev/dxg", F_OK) || getenv("HSA_MODEL_TOPOLOGY");
  if (!is_elsewhere && read_topology(machine)) {
    const char *hip_list = getenv("HIP_VISIBLE_DEVICES");
    apply_visibility(machine, getenv("ROCR_VISIBLE_DEVICES"));
    apply_visibility(machine, hip_list ? hip_list : getenv("CUDA_VISIBLE_DEVICES"));
    machine->knowledge = LISTED_GPUS;
    return;
  }
  machine->count = 0;
  if (!is_elsewhere && !machine->has_driver) return;
#endif
  machine->knowledge = SOME_GPU;
}
