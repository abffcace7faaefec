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

/* A processor or a GPU, as the driver describes it. */
struct node {
  gfx_version version;
  unsigned long simd_count, render_minor;
};

/* The GPUs that this process can use, and the numbers that the runtime gives their nodes. */
struct topology {
  size_t count;
  gfx_version versions[MOST_GPUS];
  unsigned numbers[MOST_GPUS];
};

static bool read_node(const char *path, struct node *node) {
  FILE *properties = fopen(path, "r");
  if (!properties) return false;
  *node = (struct node){0};
  for (char line[256]; fgets(line, sizeof line, properties);) {
    const char *rest = line;
    if (take_text(&rest, "gfx_target_version ")) take_number(&rest, &node->version);
    else if (take_text(&rest, "simd_count ")) take_number(&rest, &node->simd_count);
    else if (take_text(&rest, "drm_render_minor ")) take_number(&rest, &node->render_minor);
  }
  bool is_read = !ferror(properties);
  fclose(properties);
  return is_read;
}

static bool can_be_opened(const struct node *node) {
  char path[64];
  snprintf(path, sizeof path, "/dev/dri/renderD%lu", node->render_minor);
  return !node->render_minor || !access(path, R_OK | W_OK);
}

/* A container may be unable to read, or to open, the GPUs that it was not given. The runtime skips
   those. Returns false if the driver's list is missing or in doubt. */
static bool read_topology(struct topology *topology, bool only_openable) {
  topology->count = 0;
  for (unsigned folder = 0, number = 0;; folder++) {
    char path[128];
    snprintf(path, sizeof path, NODES "/%u/properties", folder);
    if (access(path, F_OK)) return topology->count > 0;
    struct node node;
    if (!read_node(path, &node) || (only_openable && !can_be_opened(&node))) continue;
    if (node.version) {
      if (topology->count == MOST_GPUS) return false;
      topology->versions[topology->count] = node.version;
      topology->numbers[topology->count++] = number;
    } else if (node.simd_count) {
      return false; /* an old driver does not tell the version */
    }
    number++;
  }
}

/* The driver takes long to describe a GPU, so one reading serves every library. If no GPU can be
   opened, all count: the program may yet gain the right to. */
static const struct topology *find_topology(void) {
  static struct topology *known;
  struct topology *topology = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  if (topology) return topology;
  topology = malloc(sizeof *topology);
  if (!topology || !(read_topology(topology, true) || read_topology(topology, false))) {
    free(topology);
    return NULL;
  }
  __atomic_store_n(&known, topology, __ATOMIC_RELEASE);
  return topology;
}

static void write_name(char *name, gfx_version version) {
  snprintf(name, GPU_NAME_BYTES, "gfx%lu%lx%lx", version / 10000 % 100, version / 100 % 100,
           version % 100);
}

static void add_gpu(struct machine *machine, gfx_version version, unsigned number) {
  char own_override[64];
  snprintf(own_override, sizeof own_override, OVERRIDE "_%u", number);
  struct gpu *gpu = &machine->gpus[machine->count];
  write_name(gpu->hardware, version);
  apply_override(OVERRIDE, &version);
  apply_override(own_override, &version);
  write_name(gpu->target, version);
  machine->visible[machine->visible_count++] = (unsigned char)machine->count++;
}

/* A list of positions filters and reorders the GPUs. One that names UUIDs is not followed. */
static void apply_visibility(struct machine *machine, const char *list) {
  if (!list || strstr(list, "GPU-")) return;
  unsigned char all[MOST_GPUS];
  size_t count = machine->visible_count;
  memcpy(all, machine->visible, sizeof all);
  machine->visible_count = 0;
  for (unsigned long position; take_number(&list, &position) && position < count;) {
    machine->visible[machine->visible_count++] = all[position];
    if (machine->visible_count == count || !take_text(&list, ",")) return;
    while (take_text(&list, " ")) continue;
  }
}
#endif

void read_machine(struct machine *machine) {
  *machine = (struct machine){.has_driver = has_gpu_driver()};
#ifndef _WIN32
  /* Under WSL and on a simulator, the runtime takes its GPUs from elsewhere. */
  bool is_elsewhere = !access("/dev/dxg", F_OK) || getenv("HSA_MODEL_TOPOLOGY");
  const struct topology *topology = is_elsewhere ? NULL : find_topology();
  if (topology) {
    for (size_t i = 0; i < topology->count; i++)
      add_gpu(machine, topology->versions[i], topology->numbers[i]);
    const char *hip_list = getenv("HIP_VISIBLE_DEVICES");
    apply_visibility(machine, getenv("ROCR_VISIBLE_DEVICES"));
    apply_visibility(machine, hip_list ? hip_list : getenv("CUDA_VISIBLE_DEVICES"));
    machine->knowledge = LISTED_GPUS;
    return;
  }
  if (!is_elsewhere && !machine->has_driver) return;
#endif
  machine->knowledge = SOME_GPU;
}
