/* Look for a pack: beside the path that was opened, beside the real file, and on sys.path. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

struct search {
  struct choice *choice;
  size_t number, most_bytes;
};

/* Returns whether the search is over. */
static bool try_file(const char *path, struct search *search) {
  struct choice *choice = search->choice;
  struct bytes file;
  if (!map_file(path, &file)) return false;
  if (file.size > search->most_bytes) {
    explain("skips %s: joining it is costly, and this machine has no GPU driver", path);
    unmap_file(file);
    return true;
  }
  const char *identity = choice->marker->packs[search->number].identity;
  expect_scattered_reads(file, true);
  const char *fault = open_pack(file, identity, &choice->packs[search->number]);
  expect_scattered_reads(file, false);
  if (!fault) {
    explain("uses %s", path);
    choice->pack_paths[search->number] = new_text("%s", path);
    return true;
  }
  warn_once("%s %s, so %s cannot use the GPU code in it. `kpack doctor` says what to reinstall",
            path, fault, choice->marker->project);
  unmap_file(file);
  return false;
}

static bool try_folder(const char *folder, void *context) {
  struct search *search = context;
  char *path = new_text("%s/%s", folder, search->choice->marker->packs[search->number].file_name);
  bool is_over = path && try_file(path, search);
  free(path);
  return is_over;
}

void find_pack(struct choice *choice, size_t number, size_t most_bytes) {
  struct search search = {choice, number, most_bytes};
  if (!visit_places(choice, try_folder, &search))
    explain("finds no %s in %s, nor on sys.path", choice->marker->packs[number].file_name,
            choice->marker->folder_from_binary);
}

struct tour {
  const struct marker *marker;
  folder_visitor *visit;
  void *context;
};

static bool visit_and_free(char *folder, const struct tour *tour) {
  bool is_over = folder && tour->visit(folder, tour->context);
  free(folder);
  return is_over;
}

static bool visit_beside(const char *binary, const struct tour *tour) {
  int length = (int)(strrchr(binary, '/') - binary);
  return visit_and_free(new_text("%.*s/%s", length, binary, tour->marker->folder_from_binary), tour);
}

static bool visit_site(const char *site, void *context) {
  const struct tour *tour = context;
  return visit_and_free(new_text("%s/%s", *site ? site : ".", tour->marker->folder_from_site), tour);
}

bool visit_places(const struct choice *choice, folder_visitor *visit, void *context) {
  struct tour tour = {choice->marker, visit, context};
  if (visit_beside(choice->path, &tour)) return true;
  char *real = real_path(choice->address);
  bool is_over = real && strcmp(real, choice->path) && visit_beside(real, &tour);
  free(real);
  return is_over || visit_search_path(visit_site, &tour);
}

char *site_of(const struct marker *marker, const char *binary) {
  const char *way = marker->folder_from_binary;
  size_t ups = 0;
  for (; !strncmp(way, "../", 3); way += 3) ups++;
  /* What is left of the way is the end of the way from the site. */
  if (strlen(way) < strlen(marker->folder_from_site))
    for (size_t at = strlen(marker->folder_from_site) - strlen(way); at--;)
      ups += marker->folder_from_site[at] == '/';
  char *site = new_text("%.*s", (int)(strrchr(binary, '/') - binary), binary);
  while (site && ups--) append(&site, "/..");
  return site;
}

bool exists(const char *path) { return read_file_status(path, &(struct file_status){0}); }
