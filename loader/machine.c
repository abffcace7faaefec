/* Find out which GPUs the HIP runtime will list, without starting it.

   The variables are read as the newest runtime reads them. Older ones differ in details, so any
   but the plainest spelling puts the result in doubt. kpack/gpus/ does the same in Python. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "loader.h"

#ifndef _WIN32
#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

/* As the driver writes them: 110001 is gfx1101, and 0 is a processor. */
typedef unsigned long gfx_version;

/* Like scanf's %u, this skips spaces and takes a sign. */
static bool take_number(const char **text, unsigned long *number) {
  const char *start = *text;
  *number = strtoul(start, (char **)text, 10);
  return *text > start;
}

static bool take_text(const char **text, const char *expected) {
  if (strncmp(*text, expected, strlen(expected))) return false;
  *text += strlen(expected);
  return true;
}

/* A processor or a GPU, as the driver describes it. */
struct node {
  gfx_version version;
  unsigned long simd_count, render_minor, unique_id;
  unsigned number; /* the one that the runtime gives it */
};

/* The GPUs that this process can use. */
struct topology {
  size_t count;
  unsigned node_count; /* with the processors, and the GPUs that it cannot use */
  struct node gpus[MOST_GPUS];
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
    else if (take_text(&rest, "unique_id ")) take_number(&rest, &node->unique_id);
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
    topology->node_count = folder;
    if (access(path, F_OK)) return topology->count > 0;
    struct node node;
    if (!read_node(path, &node) || (only_openable && !can_be_opened(&node))) continue;
    if (node.version) {
      if (topology->count == MOST_GPUS) return false;
      node.number = number;
      topology->gpus[topology->count++] = node;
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

/* An empty override counts as none. Any other that is no version stops the runtimes known today. */
static void apply_override(struct machine *machine, const char *text, char *name) {
  unsigned long major, minor, stepping;
  if (!text || !*text) return;
  if (take_number(&text, &major) && take_text(&text, ".") && take_number(&text, &minor) &&
      take_text(&text, ".") && take_number(&text, &stepping) && !*text && major < 64 &&
      minor < 16 && stepping < 16)
    write_name(name, major * 10000 + minor * 100 + stepping);
  else machine->doubtful_variable = OVERRIDE;
}

static const char *override_of_node(unsigned number) {
  char variable[64];
  snprintf(variable, sizeof variable, OVERRIDE "_%u", number);
  return getenv(variable);
}

static void add_gpu(struct machine *machine, const struct node *node) {
  struct gpu *gpu = &machine->gpus[machine->count];
  write_name(gpu->hardware, node->version);
  strcpy(gpu->old_target, gpu->hardware);
  apply_override(machine, getenv(OVERRIDE), gpu->old_target);
  strcpy(gpu->target, gpu->old_target);
  apply_override(machine, override_of_node(node->number), gpu->target);
  machine->visible[machine->visible_count++] = (unsigned char)machine->count++;
}

/* The GPUs that a variable chooses from. */
struct candidates {
  size_t count;
  unsigned char positions[MOST_GPUS];
  const struct topology *topology;
};

enum { UUID_BYTES = sizeof "GPU-0123456789abcdef", NONE = -1 };

static void write_uuid(char *uuid, const struct candidates *candidates, size_t number) {
  unsigned long id = candidates->topology->gpus[candidates->positions[number]].unique_id;
  snprintf(uuid, UUID_BYTES, id ? "GPU-%016lx" : "GPU-XX", id);
}

static bool is_number(const char *word) {
  char spelled[32];
  snprintf(spelled, sizeof spelled, "%ld", strtol(word, NULL, 10));
  return !strcmp(word, spelled);
}

/* HIP takes a plain number, or the first GPU whose UUID starts with the word. */
static long hip_choice(const char *word, const struct candidates *candidates) {
  char uuid[UUID_BYTES];
  for (size_t i = 0; i < candidates->count && !strncmp(word, "GPU-", 4); i++) {
    write_uuid(uuid, candidates, i);
    if (!strncmp(uuid, word, strlen(word))) return (long)i;
  }
  return is_number(word) ? strtol(word, NULL, 10) : NONE;
}

/* ROCr, the layer below HIP, ignores spaces and case. It takes a number as C writes it, or the
   start of just one GPU's UUID. */
static long rocr_choice(const char *word, const struct candidates *candidates) {
  while (isspace((unsigned char)*word)) word++;
  size_t length = strlen(word);
  while (length && isspace((unsigned char)word[length - 1])) length--;
  char *end, uuid[UUID_BYTES];
  long number = strtol(word, &end, 0), found = NONE;
  if (length && end == word + length) return number;
  for (size_t i = 0; i < candidates->count && length > strlen("GPU-"); i++) {
    write_uuid(uuid, candidates, i);
    if (!strcmp(uuid, "GPU-XX") || strncasecmp(uuid, word, length)) continue;
    if (found != NONE) return NONE;
    found = (long)i;
  }
  return found;
}

static bool is_plain(const char *word, long chosen, const struct candidates *candidates) {
  char uuid[UUID_BYTES] = "";
  if (chosen != NONE) write_uuid(uuid, candidates, (size_t)chosen);
  return is_number(word) || (strlen(word) == UUID_BYTES - 1 && !strcmp(word, uuid));
}

/* HIP takes double quotes off its variables. */
static char *without_quotes(char *text) {
  char *first = text + strspn(text, " "), *last = strrchr(first, '"');
  if (*first != '"' || last == first || last[1 + strspn(last + 1, " ")]) return text;
  *last = 0;
  return first + 1;
}

/* A list filters and reorders the GPUs. It ends at the first word that names none. A GPU that comes
   again ends it for ROCr, and is skipped by HIP. */
static void apply_visibility(struct machine *machine, const struct topology *topology,
                             const char *variable) {
  if (!getenv(variable)) return;
  bool is_rocr = *variable == 'R';
  char *text = new_text("%s", getenv(variable));
  char *rest = text && !is_rocr ? without_quotes(text) : text;
  if (!text || rest != text) machine->doubtful_variable = variable;
  struct candidates candidates = {machine->visible_count, .topology = topology};
  memcpy(candidates.positions, machine->visible, MOST_GPUS);
  machine->visible_count = 0;
  while (rest && *rest) {
    const char *word = rest;
    if ((rest = strchr(rest, ','))) *rest++ = 0;
    long chosen = (is_rocr ? rocr_choice : hip_choice)(word, &candidates);
    if (chosen < 0 || (size_t)chosen >= candidates.count) chosen = NONE;
    if (!is_plain(word, chosen, &candidates)) machine->doubtful_variable = variable;
    if (chosen == NONE) break;
    if (!memchr(machine->visible, candidates.positions[chosen], machine->visible_count))
      machine->visible[machine->visible_count++] = candidates.positions[chosen];
    else if (is_rocr) break;
  }
  free(text);
}

static void list_gpus(struct machine *machine, const struct topology *topology) {
  machine->knowledge = LISTED_GPUS;
  for (size_t i = 0; i < topology->count; i++) add_gpu(machine, &topology->gpus[i]);
  /* Older runtimes ignore these. */
  for (unsigned number = 0; number < topology->node_count; number++)
    if (override_of_node(number)) machine->doubtful_variable = OVERRIDE "_<node>";
  apply_visibility(machine, topology, "ROCR_VISIBLE_DEVICES");
  apply_visibility(machine, topology,
                   getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
}
#endif

void read_machine(struct machine *machine) {
  *machine = (struct machine){.has_driver = has_gpu_driver()};
#ifndef _WIN32
  /* Under WSL and on a simulator, the runtime takes its GPUs from elsewhere. */
  bool is_elsewhere = !access("/dev/dxg", F_OK) || getenv("HSA_MODEL_TOPOLOGY");
  const struct topology *topology = is_elsewhere ? NULL : find_topology();
  if (topology) return list_gpus(machine, topology);
  if (!is_elsewhere && !machine->has_driver) return;
#endif
  machine->knowledge = SOME_GPU;
}
