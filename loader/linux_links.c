/* A library reads its database from one folder. Where layers or separate installs each have a part
   of it, the loader makes a folder of symlinks to them all, once. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader.h"

struct addition {
  const char *from, *into;
  bool has_failed;
};

static bool is_own_entry(const char *name) { return !strcmp(name, ".") || !strcmp(name, ".."); }

static bool is_folder(const char *path) {
  char *inside = new_text("%s/.", path);
  bool is_found = inside && exists(inside);
  free(inside);
  return is_found;
}

static bool add_folder(const char *from, const char *into);

/* Replaces a link to a folder with a folder of links. */
static bool unfold(const char *path) {
  char *target = calloc(1, PATH_MAX + 1);
  if (!target) return false;
  bool is_link = readlink(path, target, PATH_MAX) > 0;
  bool is_done = !is_link || (!unlink(path) && !mkdir(path, 0700) && add_folder(target, path));
  free(target);
  return is_done;
}

/* Of two files with one name, the first stays. */
static bool add_entry(const char *name, void *context) {
  struct addition *addition = context;
  if (is_own_entry(name)) return false;
  char *from = new_text("%s/%s", addition->from, name), *to = new_text("%s/%s", addition->into, name);
  bool is_added = from && to && !symlink(from, to);
  if (!is_added && from && to && errno == EEXIST)
    is_added = !is_folder(from) || (unfold(to) && add_folder(from, to));
  free(from);
  free(to);
  return addition->has_failed = !is_added;
}

static bool add_folder(const char *from, const char *into) {
  struct addition addition = {from, into, false};
  visit_folder(from, add_entry, &addition);
  return !addition.has_failed;
}

/* `unlink` takes a link itself, so this never leaves the folder. */
static bool remove_entry(const char *name, void *folder) {
  char *path = is_own_entry(name) ? NULL : new_text("%s/%s", (char *)folder, name);
  if (path && unlink(path) && errno == EISDIR) {
    visit_folder(path, remove_entry, path);
    rmdir(path);
  }
  free(path);
  return false;
}

static bool fill(const char *draft, char *const *folders, size_t count, const char *own_file) {
  /* The library's own folder is a real one, so that ".." leads from it to the other links. */
  for (const char *end = own_file; (end = strchr(end, '/')); end++) {
    char *folder = new_text("%s/%.*s", draft, (int)(end - own_file), own_file);
    if (folder) mkdir(folder, 0700);
    free(folder);
  }
  for (size_t i = 0; i < count; i++)
    if (!add_folder(folders[i], draft)) return false;
  return true;
}

static char *merge_in(char *cache, char *const *folders, size_t count, const char *own_file,
                      uint64_t key) {
  char *path = cache ? new_text("%s/links-%016llx", cache, (unsigned long long)key) : NULL;
  char *draft = path && !exists(path) ? new_text("%s-XXXXXX", path) : NULL;
  /* The renaming fails if another process has got there first. */
  if (draft && mkdtemp(draft) && (!fill(draft, folders, count, own_file) || rename(draft, path)))
    remove_entry(strrchr(draft, '/') + 1, cache);
  free(draft);
  free(cache);
  if (path && exists(path)) return path;
  free(path);
  return NULL;
}

/* A container often has no home folder that it can write to. */
char *merge_folders(char *const *folders, size_t count, const char *own_file, uint64_t key) {
  char *merged = merge_in(make_cache_folder(), folders, count, own_file, key);
  return merged ? merged : merge_in(make_temporary_folder(), folders, count, own_file, key);
}
