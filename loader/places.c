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

static bool try_folder(const char *start, size_t length, const char *rest, struct search *search) {
  const char *file_name = search->choice->marker->packs[search->number].file_name;
  char *path = new_text("%.*s/%s/%s", (int)length, start, rest, file_name);
  bool is_over = path && try_file(path, search);
  free(path);
  return is_over;
}

/* The length of the folder that holds the first `length` bytes of `path`. */
static size_t parent_length(const char *path, size_t length) {
  while (length && path[--length] != '/') continue;
  return length;
}

static bool try_beside(const char *binary, struct search *search) {
  return try_folder(binary, parent_length(binary, strlen(binary)),
                    search->choice->marker->folder_from_binary, search);
}

static bool try_beside_real_file(struct search *search) {
  char *real = real_path(search->choice->address);
  bool is_over = real && strcmp(real, search->choice->path) && try_beside(real, search);
  free(real);
  return is_over;
}

static bool try_site(const char *site, void *context) {
  struct search *search = context;
  if (!*site) site = ".";
  return try_folder(site, strlen(site), search->choice->marker->folder_from_site, search);
}

void find_pack(struct choice *choice, size_t number, size_t most_bytes) {
  struct search search = {choice, number, most_bytes};
  if (!try_beside(choice->path, &search) && !try_beside_real_file(&search) &&
      !visit_search_path(try_site, &search))
    explain("finds no %s in %s, nor on sys.path", choice->marker->packs[number].file_name,
            choice->marker->folder_from_binary);
}

/* In its package, the way from a binary to its packs ends as the way from site-packages does. */
static char *unusual_folder(const struct marker *marker, const char *binary) {
  const char *rest = marker->folder_from_binary, *usual = marker->folder_from_site;
  size_t length = parent_length(binary, strlen(binary));
  for (; !strncmp(rest, "../", 3); rest += 3) length = parent_length(binary, length);
  char *folder = new_text("%.*s/%s", (int)length, binary, rest);
  length = folder ? strlen(folder) : 0;
  if (length < strlen(usual) || strcmp(folder + length - strlen(usual), usual)) return folder;
  free(folder);
  return NULL;
}

char *stray_pack_folder(const struct choice *choice) {
  char *as_opened = unusual_folder(choice->marker, choice->path);
  char *real = as_opened ? real_path(choice->address) : NULL;
  char *folder = real ? unusual_folder(choice->marker, real) : NULL;
  free(as_opened);
  free(real);
  return folder;
}
