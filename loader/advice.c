/* Say why a GPU gets no code. The runtime only fails each launch, or crashes. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

#define FLAT "flat+" /* before the URL of a page of links */
#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

/* The command will be pasted into a shell. What one reads between double quotes is %-encoded. */
static void append_index(char **text, const char *url) {
  bool is_flat = !strncmp(url, FLAT, strlen(FLAT));
  append(text, is_flat ? "--find-links \"" : "--index-url \"");
  if (is_flat) url += strlen(FLAT);
  for (const unsigned char *next = (const void *)url; *next; next++)
    append(text, *next <= ' ' || *next > '~' || strchr("\"$`\\!", *next) ? "%%%02X" : "%c", *next);
  append(text, "\" ");
}

static void advise_install(const struct choice *choice, const char *whom, const char *extra) {
  const struct marker *marker = choice->marker;
  char *index = NULL;
  if (*marker->index_url) append_index(&index, marker->index_url);
  /* pip would take device wheels of the right version to be in order. */
  char *wanted = installed_requirements(choice, extra);
  const char *options = wanted ? "--force-reinstall --no-deps" : "";
  if (!wanted) {
    char *own = new_text("%s[device-%s]==%s", marker->project, extra, marker->version);
    if (own) append_argument(&wanted, own);
    free(own);
  }
  if (wanted)
    warn_once("%s has no GPU code installed for %s. Run: pip install %s%s%s", marker->project, whom,
              index ? index : "", options, wanted + !*options);
  free(wanted);
  free(index);
  char *folder = stray_pack_folder(choice);
  if (folder)
    warn_once("a library of %s was copied without its GPU code. Copy the folder %s from "
              "site-packages to %s, as with cx_Freeze's --include-files or Nuitka's --include-raw-dir",
              marker->project, marker->folder_from_site, folder);
  free(folder);
}

static const struct gpu *visible_gpu(const struct choice *choice, size_t number) {
  return &choice->machine.gpus[choice->machine.visible[number]];
}

static bool may_be_served(const struct choice *choice, const char *gpu) {
  const struct marker *marker = choice->marker;
  if (!*marker->served_gpus || names_gpu(marker->served_gpus, gpu)) return true;
  if (row_for(marker->related_gpus, gpu)) return false;
  /* Generic code may run on a GPU that is newer than kpack. */
  for (size_t i = 0; i < marker->pack_count; i++)
    if (has_generic_code(&choice->packs[i])) return true;
  return false;
}

/* Finds a served GPU whose code runs on `gpu`. */
static bool find_stand_in(const struct marker *marker, const char *gpu, char *found) {
  const char *row = row_for(marker->stand_ins, gpu);
  return row && next_gpu(&row, found);
}

/* The GPU whose code the runtime will load for a visible one. Debian's HIP 5 needs no override to
   run a stand-in's code on a GPU of gfx9 or gfx10. */
static void find_source_of_code(const struct choice *choice, size_t number, char *found) {
  const char *gpu = visible_gpu(choice, number)->target;
  bool may_borrow = choice->runtime.age == ROCM_5 && !list_has(choice->marker->served_gpus, gpu) &&
                    (!strncmp(gpu, "gfx9", 4) || !strncmp(gpu, "gfx10", 5));
  if (may_borrow && find_stand_in(choice->marker, gpu, found)) return;
  bool takes_gfx900 = may_borrow && !strcmp(gpu, "gfx906");
  strcpy(found, takes_gfx900 && list_has(choice->marker->served_gpus, "gfx900") ? "gfx900" : gpu);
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
  char source[GPU_NAME_BYTES];
  for (size_t i = 0; i < count; i++) {
    find_source_of_code(choice, i, source);
    is_any_served |= may_be_served(choice, source);
  }
  if (!is_any_served) report_unserved_machine(choice);
  for (size_t i = 0; is_any_served && i < count; i++) {
    const char *gpu = visible_gpu(choice, i)->target;
    find_source_of_code(choice, i, source);
    enum supply supply = supply_for(choice, source);
    if (supply == NEVER_BUILT) explain("finds that the fat binary had no code for %s either", gpu);
    if (supply == NOT_INSTALLED) advise_install(choice, gpu, source);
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
