/* Say why a GPU gets no code. The runtime only fails each launch, or crashes. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

/* The command will be pasted into a shell. What one reads between double quotes is %-encoded. */
static void append_index(char **text, const char *url) {
  append(text, "--index-url \"");
  for (const unsigned char *next = (const void *)url; *next; next++)
    append(text, *next <= ' ' || *next > '~' || strchr("\"$`\\!", *next) ? "%%%02X" : "%c", *next);
  append(text, "\" ");
}

static void advise_install(const struct choice *choice, const char *whom, const char *extra) {
  const struct marker *marker = choice->marker;
  char *index = NULL;
  if (*marker->index_url) append_index(&index, marker->index_url);
  /* Between double quotes, bash would take an epoch's "!" for a reference to its history. */
  char quote = strchr(marker->version, '!') ? '\'' : '"';
  warn_once("%s has no GPU code installed for %s. Run: pip install %s%c%s[device-%s]==%s%c",
            marker->project, whom, index ? index : "", quote, marker->project, extra,
            marker->version, quote);
  free(index);
  char *folder = stray_pack_folder(choice);
  if (folder)
    warn_once("a library of %s is outside its package, and its packs are missing. Copy %s to %s",
              marker->project, marker->folder_from_site, folder);
  free(folder);
}

static const struct gpu *visible_gpu(const struct choice *choice, size_t number) {
  return &choice->machine.gpus[choice->machine.visible[number]];
}

static bool may_be_served(const struct choice *choice, const char *gpu) {
  const struct marker *marker = choice->marker;
  if (!*marker->served_gpus || names_gpu(marker->served_gpus, gpu)) return true;
  if (compatible_with(marker, gpu)) return false;
  /* Generic code may run on a GPU that is newer than kpack. */
  for (size_t i = 0; i < marker->pack_count; i++)
    if (has_generic_code(&choice->packs[i])) return true;
  return false;
}

/* Finds a served GPU whose code runs on `gpu`. */
static bool find_stand_in(const struct marker *marker, const char *gpu, char *found) {
  for (const char *others = compatible_with(marker, gpu); others && next_gpu(&others, found);)
    if (list_has(marker->served_gpus, found)) return true;
  return false;
}

static int digit(char hex) { return hex <= '9' ? hex - '0' : hex - 'a' + 10; }

static bool append_remedy(char **text, const struct marker *marker, const struct gpu *gpu) {
  char other[GPU_NAME_BYTES];
  if (list_has(marker->served_gpus, gpu->hardware)) {
    append(text, " The GPU is really a %s: unset " OVERRIDE, gpu->hardware);
    return true;
  }
  if (!find_stand_in(marker, gpu->hardware, other)) return false;
  const char *major = other + strlen("gfx"), *minor = other + strlen(other) - 2;
  append(text, " To run %s's code on the %s, set " OVERRIDE "=%.*s.%d.%d", other, gpu->hardware,
         (int)(minor - major), major, digit(minor[0]), digit(minor[1]));
  return true;
}

/* This depends on nothing that differs between a release's libraries, so it is said only once. */
static void report_unserved_machine(const struct choice *choice) {
  const struct marker *marker = choice->marker;
  char *text = NULL, gpu[GPU_NAME_BYTES];
  for (size_t i = 0; i < choice->machine.visible_count; i++) {
    const char *target = visible_gpu(choice, i)->target;
    if (!text || !strstr(text, target)) append(&text, text ? " or %s" : "%s", target);
  }
  const char *list = marker->served_gpus, *before = ". It has code for ";
  for (; next_gpu(&list, gpu); before = ", ") append(&text, "%s%s", before, gpu);
  append(&text, ".");
  for (size_t i = 0; i < choice->machine.visible_count; i++)
    if (append_remedy(&text, marker, visible_gpu(choice, i))) break;
  if (text) warn_once("%s %s has no GPU code for %s", marker->project, marker->version, text);
  free(text);
}

static void advise_listed_gpus(const struct choice *choice) {
  const struct marker *marker = choice->marker;
  size_t count = choice->machine.visible_count;
  bool is_any_served = !count;
  for (size_t i = 0; i < count; i++)
    is_any_served |= may_be_served(choice, visible_gpu(choice, i)->target);
  if (!is_any_served) report_unserved_machine(choice);
  for (size_t i = 0; is_any_served && i < count; i++) {
    const char *gpu = visible_gpu(choice, i)->target;
    enum supply supply = supply_for(choice, gpu);
    if (supply == NEVER_BUILT) explain("finds that the fat binary had no code for %s either", gpu);
    if (supply == NOT_INSTALLED) advise_install(choice, gpu, gpu);
    if (supply == DROPPED && (count == 1 || !list_has(marker->built_in_gpus, gpu)))
      warn_once("%s %s was published without its GPU code for %s", marker->project,
                marker->version, gpu);
  }
}

void advise(const struct choice *choice) {
  if (choice->machine.knowledge == LISTED_GPUS) advise_listed_gpus(choice);
  bool has_none = choice->marker->pack_count > 0;
  for (size_t i = 0; i < choice->marker->pack_count; i++) has_none &= !choice->packs[i].file.size;
  if (has_none && choice->machine.knowledge == SOME_GPU && choice->machine.has_driver)
    advise_install(choice, "any GPU", "all");
}
