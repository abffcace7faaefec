/* Decide which of a binary's packs to use on this machine. One pack is used in place, but several
   have to be joined, so the loader opens only those that a GPU here can use. */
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

/* A program may still set an override, after the import. */
static void seek_compatible(struct choice *choice, const char *gpu) {
  seek_own(choice, gpu);
  const char *others = compatible_with(choice->marker, gpu);
  for (char other[GPU_NAME_BYTES]; others && next_gpu(&others, other);) seek_own(choice, other);
}

static void seek_major_version(struct choice *choice, const char *gpu) {
  char major[GPU_NAME_BYTES];
  snprintf(major, sizeof major, "%.*s", (int)(strlen(gpu) - strlen("gfx00")), gpu + strlen("gfx"));
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (list_has(choice->marker->packs[i].majors, major)) seek(choice, i, SIZE_MAX);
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
   the served GPUs are hidden is meant to be used. */
static bool is_spare(const struct choice *choice, size_t position) {
  const struct machine *machine = &choice->machine;
  if (!is_built_in_without_code(choice, &machine->gpus[position])) return false;
  for (size_t other = 0; other < machine->count; other++)
    if (other != position && supply_for(choice, machine->gpus[other].target) == INSTALLED &&
        (is_visible(machine, other) || !is_visible(machine, position)))
      return true;
  return false;
}

/* Libraries differ in their GPUs. A separate GPU that another library serves is used as it is: any
   other GPU's code that it could run is compatible. Built-in ones run more than that. */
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
    seek_compatible(choice, gpu->hardware);
    if (supply_for(choice, gpu->target) == INSTALLED || is_served_elsewhere(choice, gpu)) continue;
    /* Whatever could help: generic code for a GPU that is newer than kpack, or a bold override. */
    seek_major_version(choice, gpu->hardware);
    seek_major_version(choice, gpu->target);
  }
}

static void explain_machine(const struct machine *machine) {
  if (machine->knowledge == NO_GPU) explain("finds no GPU driver");
  if (machine->knowledge == SOME_GPU) explain("cannot list the GPUs, so wants all packs");
  for (size_t i = 0; i < machine->visible_count; i++)
    explain("finds GPU %d, a %s", (int)i, machine->gpus[machine->visible[i]].target);
}

void choose_packs(struct choice *choice) {
  read_machine(&choice->machine);
  explain("looks for the GPU code of %s", choice->path);
  explain_machine(&choice->machine);
  if (choice->machine.knowledge == LISTED_GPUS) seek_for_listed_gpus(choice);
  else seek_all(choice);
  for (size_t i = 0; i < choice->marker->pack_count; i++)
    if (!choice->is_sought[i])
      explain("skips %s: it is for other GPUs than this machine's",
              choice->marker->packs[i].file_name);
}

/* The runtime gives up on a bundle at the first GPU for which it has no code, so the GPUs after
   that one would fail too. A placeholder entry prevents it. But a launch on a GPU that has only a
   placeholder crashes HIP 7, so no GPU gets one unless a later GPU needs that. An early runtime
   gives up for the GPUs before that one too, and does not crash. */
char *choose_placeholders(const struct choice *choice) {
  const struct machine *machine = &choice->machine;
  char *list = new_text("%s", "");
  size_t needed_length = 0;
  for (size_t i = 0; list && i < machine->visible_count; i++) {
    const char *gpu = machine->gpus[machine->visible[i]].target;
    enum supply supply = supply_for(choice, gpu);
    if (supply == INSTALLED) needed_length = strlen(list);
    else if (supply != NEVER_BUILT && !list_has(list, gpu)) append(&list, "%s,", gpu);
  }
  if (list && list[needed_length] && !has_early_runtime(choice->address)) list[needed_length] = 0;
  if (list && *list) explain("adds placeholders for %s so that other GPUs find their code", list);
  return list;
}
