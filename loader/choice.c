/* Decide which of a binary's packs to use on this machine, and say what is missing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

/* With no driver nothing can be launched, so an import there pays for no more than this. */
enum { MOST_BYTES_WITHOUT_GPU = 16 << 20 };

/* The search for one pack. */
struct search {
  const struct marker *marker;
  const struct pack_listing *listing;
  size_t most_bytes;
  struct pack *pack;
};

static bool try_file(const char *path, struct search *search) {
  struct bytes file;
  if (!map_file(path, &file)) return false;
  if (file.size > search->most_bytes) {
    explain("skips %s: it is large, and this machine has no GPU driver", path);
    unmap_file(file);
    return true;
  }
  expect_scattered_reads(file, true);
  const char *fault = open_pack(file, search->listing->identity, search->pack);
  expect_scattered_reads(file, false);
  if (!fault) {
    explain("uses %s", path);
    return true;
  }
  warn_once("%s %s, so %s cannot use the GPU code in it. `kpack doctor` says what to reinstall",
            path, fault, search->marker->project);
  unmap_file(file);
  return false;
}

static bool try_folder(const char *start, size_t length, const char *rest, struct search *search) {
  char path[PATH_BYTES];
  int size = snprintf(path, sizeof path, "%.*s/%s/%s", (int)length, start, rest,
                      search->listing->file_name);
  return size > 0 && size < PATH_BYTES && try_file(path, search);
}

static bool try_beside(const char *binary_path, struct search *search) {
  const char *slash = strrchr(binary_path, '/');
  return slash && try_folder(binary_path, (size_t)(slash - binary_path),
                             search->marker->folder_from_binary, search);
}

static bool try_site(const char *site, void *context) {
  struct search *search = context;
  if (!*site) site = ".";
  return try_folder(site, strlen(site), search->marker->folder_from_site, search);
}

/* An override may still be set, but it can only name a target of the same major version. */
static bool may_be_needed(const struct pack_listing *listing, const struct machine *machine) {
  if (machine->knowledge != LISTED_GPUS || !*listing->majors) return true;
  for (unsigned major = 0; major < 64; major++) {
    if (!(machine->majors >> major & 1)) continue;
    char text[4];
    snprintf(text, sizeof text, "%u", major);
    if (list_has(listing->majors, text)) return true;
  }
  return false;
}

static void open_packs(const struct marker *marker, const struct binary *binary,
                       const struct machine *machine, struct pack *packs) {
  size_t most_bytes = machine->knowledge == NO_GPU ? MOST_BYTES_WITHOUT_GPU : SIZE_MAX;
  for (size_t i = 0; i < marker->pack_count; i++) {
    struct search search = {marker, &marker->packs[i], most_bytes, &packs[i]};
    if (!may_be_needed(search.listing, machine))
      explain("skips %s: it is for other GPUs than this machine's", search.listing->file_name);
    else if (!try_beside(binary->path, &search) && !try_beside(binary->other_path, &search) &&
             !visit_search_path(try_site, &search))
      explain("finds no %s in %s, nor on sys.path", search.listing->file_name,
              marker->folder_from_binary);
    most_bytes -= packs[i].file.size;
  }
}

enum supply { NEVER_BUILT, DROPPED, NOT_INSTALLED, INSTALLED };

static enum supply supply_for(const char *gpu, const struct marker *marker,
                              const struct pack *packs) {
  enum supply supply = list_has(marker->dropped_gpus, gpu) ? DROPPED : NEVER_BUILT;
  for (size_t i = 0; i < marker->pack_count; i++) {
    if (!list_has(marker->packs[i].gpus, gpu)) continue;
    if (!packs[i].file.size) return NOT_INSTALLED;
    supply = INSTALLED;
  }
  return supply;
}

static void advise_install(const struct marker *marker, const char *whom, const char *extra) {
  /* Between double quotes, bash would take an epoch's "!" for a reference to its history. */
  char quote = strchr(marker->version, '!') ? '\'' : '"';
  warn_once("%s has no GPU code installed for %s. Run: pip install %c%s[device-%s]==%s%c",
            marker->project, whom, quote, marker->project, extra, marker->version, quote);
}

/* The runtime gives up on a bundle at the first GPU for which it has no code, so the GPUs after
   that one would fail too. A placeholder entry prevents it. But a launch on a GPU that has only a
   placeholder crashes HIP 7, so no GPU gets one unless a later GPU needs that. An early runtime
   gives up for the GPUs before that one too, and does not crash. */
static void review_gpus(const struct marker *marker, const struct machine *machine,
                        bool early_runtime, struct choice *choice) {
  size_t length = 0, needed_length = 0;
  for (size_t i = 0; i < machine->count; i++) {
    const char *gpu = machine->gpus[i];
    enum supply supply = supply_for(gpu, marker, choice->packs);
    if (supply == INSTALLED) needed_length = length;
    if (supply == NEVER_BUILT) explain("finds that the fat binary had no code for %s either", gpu);
    if (supply == NOT_INSTALLED) advise_install(marker, gpu, gpu);
    if (supply == DROPPED)
      warn_once("%s %s was published without its GPU code for %s", marker->project,
                marker->version, gpu);
    if ((supply == NOT_INSTALLED || supply == DROPPED) && !list_has(choice->placeholders, gpu))
      length += (size_t)snprintf(choice->placeholders + length, sizeof *machine->gpus, "%s,", gpu);
  }
  if (early_runtime) needed_length = length;
  choice->placeholders[needed_length] = 0;
  if (needed_length)
    explain("adds placeholders for %s so that other GPUs find their code", choice->placeholders);
}

static void explain_machine(const struct machine *machine) {
  if (machine->knowledge == NO_GPU) explain("finds no GPU driver");
  if (machine->knowledge == SOME_GPU) explain("cannot list the GPUs, so wants all packs");
  for (size_t i = 0; i < machine->count; i++)
    explain("finds GPU %d, a %s", (int)i, machine->gpus[i]);
}

bool choose_packs(const struct marker *marker, const struct binary *binary, bool early_runtime,
                  struct choice *choice) {
  struct machine machine;
  read_machine(&machine);
  explain("looks for the GPU code of %s", binary->path);
  explain_machine(&machine);
  *choice = (struct choice){.packs = calloc(marker->pack_count + 1, sizeof *choice->packs)};
  if (!choice->packs) return false;
  open_packs(marker, binary, &machine, choice->packs);
  review_gpus(marker, &machine, early_runtime, choice);
  bool has_none = marker->pack_count > 0;
  for (size_t i = 0; i < marker->pack_count; i++) has_none &= !choice->packs[i].file.size;
  if (has_none && machine.knowledge == SOME_GPU && machine.has_driver)
    advise_install(marker, "any GPU", "all");
  return true;
}
