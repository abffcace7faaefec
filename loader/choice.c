/* Decide which of a binary's packs to use on this machine. One pack is used in place, but several
   have to be joined, so the loader leaves out those that it is sure no GPU here will be given. */
#include <stdio.h>
#include <string.h>

#include "loader.h"

/* With no driver nothing can be launched, so an import there joins no more than this. */
enum { MOST_BYTES_WITHOUT_GPU = 16 << 20 };

static void seek(struct choice *choice, size_t number, size_t most_bytes) {
  if (!choice->is_sought[number]) find_pack(choice, number, most_bytes);
  choice->is_sought[number] = true;
}

static void seek_all(struct choice *choice) {
  size_t used = 0;
  for (size_t i = 0; i < choice->marker->pack_count; i++) {
    size_t left = used < MOST_BYTES_WITHOUT_GPU ? MOST_BYTES_WITHOUT_GPU - used : 0;
    seek(choice, i, used && choice->machine.knowledge == NO_GPU ? left : SIZE_MAX);
    used += choice->packs[i].file.size;
  }
}

/* A pack whose targets show no version may be for any GPU. */
static void seek_own(struct choice *choice, const char *gpu) {
  const struct pack_listing *listings = choice->marker->packs;
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (names_gpu(listings[i].gpus, gpu) || !*listings[i].majors) seek(choice, i, SIZE_MAX);
}

/* A patched runtime may take a related GPU's code, and a program may still set an override. */
static void seek_related(struct choice *choice, const char *gpu) {
  seek_own(choice, gpu);
  const char *others = row_for(choice->marker->related_gpus, gpu);
  for (char other[GPU_NAME_BYTES]; others && next_gpu(&others, other);) seek_own(choice, other);
}

static bool is_of_major_version(const struct pack_listing *listing, const char *gpu) {
  char major[GPU_NAME_BYTES];
  snprintf(major, sizeof major, "%.*s", (int)(strlen(gpu) - strlen("gfx00")), gpu + strlen("gfx"));
  return list_has(listing->majors, major);
}

static void seek_major_version(struct choice *choice, const char *gpu) {
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (is_of_major_version(&choice->marker->packs[i], gpu)) seek(choice, i, SIZE_MAX);
}

enum supply supply_for(const struct choice *choice, const char *gpu) {
  const struct marker *marker = choice->marker;
  enum supply supply = list_has(marker->dropped_gpus, gpu) ? DROPPED : NEVER_BUILT;
  for (size_t i = 0; i < marker->pack_count; i++) {
    if (!list_has(marker->packs[i].gpus, gpu)) continue;
    if (!choice->packs[i].file.size) return NOT_INSTALLED;
    supply = INSTALLED;
  }
  return supply;
}

static bool is_built_in_without_code(const struct choice *choice, const struct gpu *gpu) {
  enum supply supply = supply_for(choice, gpu->hardware);
  return list_has(choice->marker->built_in_gpus, gpu->hardware) &&
         (supply == NEVER_BUILT || supply == DROPPED);
}

static bool is_visible(const struct machine *machine, size_t position) {
  return memchr(machine->visible, (int)position, machine->visible_count);
}

/* Most desktop processors have a GPU that nobody builds for or uses. But one that is visible while
   the served GPUs are hidden is meant to be used, and an older runtime may find code for it. */
static bool is_spare(const struct choice *choice, size_t position) {
  const struct machine *machine = &choice->machine;
  if (choice->runtime.age < ROCM_7) return false;
  if (!is_built_in_without_code(choice, &machine->gpus[position])) return false;
  for (size_t other = 0; other < machine->count; other++)
    if (other != position && supply_for(choice, machine->gpus[other].target) == INSTALLED &&
        (is_visible(machine, other) || !is_visible(machine, position)))
      return true;
  return false;
}

/* Libraries differ in their GPUs. A separate GPU that another library serves is used as it is: any
   other GPU whose code it could run is related. Built-in ones run more than that. */
static bool is_served_elsewhere(const struct choice *choice, const struct gpu *gpu) {
  return supply_for(choice, gpu->target) == NEVER_BUILT &&
         list_has(choice->marker->served_gpus, gpu->target) &&
         !list_has(choice->marker->built_in_gpus, gpu->hardware);
}

static void seek_for_listed_gpus(struct choice *choice) {
  const struct machine *machine = &choice->machine;
  for (size_t i = 0; i < machine->count; i++) seek_own(choice, machine->gpus[i].target);
  for (size_t i = 0; i < machine->count; i++) {
    const struct gpu *gpu = &machine->gpus[i];
    if (is_spare(choice, i)) {
      explain("takes the built-in %s to be unused", gpu->hardware);
      continue;
    }
    seek_related(choice, gpu->hardware);
    if (choice->runtime.age < ROCM_7) seek_related(choice, gpu->target);
    if (supply_for(choice, gpu->target) == INSTALLED || is_served_elsewhere(choice, gpu)) continue;
    /* Whatever could help: generic code for a GPU that is newer than kpack, or a bold override. */
    seek_major_version(choice, gpu->hardware);
    seek_major_version(choice, gpu->target);
  }
}

static void explain_machine(const struct machine *machine) {
  if (machine->knowledge == NO_GPU) explain("finds no GPU driver");
  if (machine->knowledge == SOME_GPU) explain("cannot list the GPUs, so wants all packs");
  if (machine->doubtful_variable)
    explain("is not sure how the runtime reads %s, so wants all packs", machine->doubtful_variable);
  for (size_t i = 0; i < machine->visible_count; i++)
    explain("finds GPU %d, a %s", (int)i, machine->gpus[machine->visible[i]].target);
}

void choose_packs(struct choice *choice) {
  read_machine(&choice->machine);
  explain("looks for the GPU code of %s", choice->path);
  explain_machine(&choice->machine);
  if (choice->machine.knowledge == LISTED_GPUS && !choice->machine.doubtful_variable)
    seek_for_listed_gpus(choice);
  else seek_all(choice);
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (!choice->is_sought[i])
      explain("skips %s: it is for other GPUs than this machine's",
              choice->marker->packs[i].file_name);
}

static bool lacks_pack_of_major_version(const struct choice *choice, const char *gpu) {
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (is_of_major_version(&choice->marker->packs[i], gpu) && !choice->packs[i].file.size)
      return true;
  return false;
}

static void add_to_list(char **list, const char *gpu) {
  if (*list && !list_has(*list, gpu)) append(list, "%s,", gpu);
}

/* Adds the names under which the runtime may have found code for `gpu` in the fat binary, and would
   find none now. Returns whether it may find any. */
static bool add_missing(const struct choice *choice, const char *gpu, char **list) {
  enum supply supply = supply_for(choice, gpu);
  if (supply == INSTALLED) return true;
  const char *others = row_for(choice->marker->related_gpus, gpu);
  /* A GPU that is newer than kpack may run generic code. */
  if (supply != NEVER_BUILT || (!others && lacks_pack_of_major_version(choice, gpu)))
    add_to_list(list, gpu);
  if (supply != NEVER_BUILT) return false;
  if (!others) return true;
  bool may_find = false;
  for (char other[GPU_NAME_BYTES]; choice->runtime.age < ROCM_7 && next_gpu(&others, other);) {
    supply = supply_for(choice, other);
    if (supply == INSTALLED) may_find = true;
    else if (supply != NEVER_BUILT) add_to_list(list, other);
  }
  return may_find;
}

/* The runtime gives up on a bundle at the first GPU for which it has no code, so the GPUs after
   that one would fail too. A placeholder entry prevents it. But a launch on a GPU that has only a
   placeholder crashes HIP 7, so no GPU gets one unless a later GPU may need that. Before ROCm 6.2,
   the runtime gives up for the earlier GPUs too. */
char *choose_placeholders(const struct choice *choice) {
  const struct machine *machine = &choice->machine;
  bool is_in_doubt = machine->doubtful_variable, is_any_served = false;
  size_t count = is_in_doubt ? machine->count : machine->visible_count, needed_length = 0;
  char *list = new_text("%s", "");
  for (size_t i = 0; i < count; i++) {
    const struct gpu *gpu = &machine->gpus[is_in_doubt ? i : machine->visible[i]];
    size_t length = list ? strlen(list) : 0;
    bool is_served = add_missing(choice, gpu->target, &list);
    is_served |= add_missing(choice, gpu->old_target, &list);
    if (is_served) needed_length = length;
    is_any_served |= is_served;
  }
  bool needs_all = is_any_served && count > 1 && (is_in_doubt || choice->runtime.age < ROCM_6_2);
  if (list && !needs_all) list[needed_length] = 0;
  if (list && *list) explain("adds placeholders for %s so that other GPUs find their code", list);
  return list;
}
