/* The user's cache of joined bundles.

   An entry belongs to the installed files that it was made from, so damage in one install never
   reaches another, and installing again leaves a damaged entry behind. A file is never changed
   once it has its name. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "loader.h"

#define SUFFIX ".bundles"

enum { DAYS_KEPT = 30, PAUSE_MILLISECONDS = 10, MOST_PAUSES = 6000 };

/* The folder's time tells of a reinstall also where an installer links the same file again. */
void append_source(char **key, const char *path) {
  const char *name = path ? strrchr(path, '/') : NULL;
  char *given = name ? new_text("%.*s", (int)(name - path), path) : NULL;
  char *folder = given ? absolute_path(given) : NULL;
  char *absolute = folder ? new_text("%s%s", folder, name) : NULL;
  struct file_status own, around;
  if (absolute && read_file_status(absolute, &own) && read_file_status(folder, &around)) {
    append(key, "\n%llu %llu %llu %llu %s", (unsigned long long)own.number,
           (unsigned long long)own.size, (unsigned long long)own.changed_at,
           (unsigned long long)around.changed_at, absolute);
  } else {
    free(*key);
    *key = NULL;
  }
  free(given);
  free(folder);
  free(absolute);
}

/* `line` is one that `append_source` has added. */
static bool is_still_installed(const char *line) {
  char *then = new_text("\n%.*s", (int)strcspn(line + 1, "\n"), line + 1), *now = NULL;
  const char *path = then;
  for (int numbers = 0; path && numbers < 4; numbers++) path = strchr(path + 1, ' ');
  if (path) append_source(&now, path + 1);
  bool is_same = now && !strcmp(then, now);
  free(then);
  free(now);
  return is_same;
}

static bool has_lost_a_source(const char *path) {
  static const char start[] = NAME_OF(ENTRY_POINT) " ";
  struct bytes file;
  if (!map_file(path, &file)) return false;
  expect_scattered_reads(file, true);
  bool is_lost = false;
  /* Another generation of the loader has other keys. */
  if (file.size > strlen(start) && !memcmp(file.start, start, strlen(start)) &&
      memchr(file.start, 0, file.size))
    for (const char *line = (const char *)file.start; (line = strchr(line + 1, '\n'));)
      is_lost = is_lost || !is_still_installed(line);
  unmap_file(file);
  return is_lost;
}

static bool is_long_unused(const char *path) {
  struct file_status status;
  return read_file_status(path, &status) &&
         status.changed_at / 1000000000 + DAYS_KEPT * 86400 < (uint64_t)time(NULL);
}

struct tidying {
  const char *folder;
  bool only_drafts;
};

static bool remove_if_needless(const char *name, void *context) {
  const struct tidying *tidying = context;
  const char *suffix = NULL;
  for (const char *next = name; (next = strstr(next, SUFFIX)); next++) suffix = next;
  /* A project's name may hold the suffix too, but then a hash comes after it. */
  bool is_draft = suffix && suffix[strlen(SUFFIX)] == '.';
  if (!is_draft && (tidying->only_drafts || !suffix || suffix[strlen(SUFFIX)])) return false;
  char *path = new_text("%s/%s", tidying->folder, name);
  if (path && (is_draft || is_long_unused(path) || has_lost_a_source(path)))
    remove_unless_in_use(path);
  free(path);
  return false;
}

static const unsigned char *map_entry(const struct cache_entry *entry, const char *path) {
  struct bytes file;
  if (!map_and_hold_file(path, &file)) return NULL;
  expect_scattered_reads(file, true);
  if (file.size != entry->size || memcmp(file.start, entry->key, strlen(entry->key) + 1) ||
      !entry->is_sound(entry->context, file)) {
    unmap_file(file);
    return NULL;
  }
  expect_scattered_reads(file, false);
  mark_as_used(path);
  explain("maps the joined code in %s", path);
  return file.start;
}

/* The caller has locked the folder, so the free space is this process's to take. */
static const unsigned char *write_entry(const struct cache_entry *entry, const char *folder,
                                        const char *path) {
  remove_file(path); /* if it is there, it is damaged */
  visit_folder(folder, remove_if_needless, &(struct tidying){folder, false});
  struct draft draft;
  /* Filling the disk would hurt other programs. */
  if (free_bytes(folder) / 2 < entry->size || !start_draft(path, &draft)) return NULL;
  explain("writes %s", path);
  end_draft(&draft, path, entry->write(entry->context, &draft));
  return map_entry(entry, path);
}

/* Processes that start together wait for the one that writes. That one may have been stopped, so
   they give up in the end. */
static const unsigned char *map_or_write(const struct cache_entry *entry, const char *folder,
                                         const char *path) {
  for (int pauses = 0; pauses < MOST_PAUSES; pauses++) {
    intptr_t lock = try_to_lock(folder);
    const unsigned char *start = map_entry(entry, path);
    if (lock != LOCKED_BY_ANOTHER) {
      if (start) visit_folder(folder, remove_if_needless, &(struct tidying){folder, true});
      else start = write_entry(entry, folder, path);
      if (lock != NO_LOCK) unlock(lock);
      return start;
    }
    if (start) return start;
    sleep_milliseconds(PAUSE_MILLISECONDS);
  }
  return NULL;
}

const unsigned char *map_from_cache(const struct cache_entry *entry) {
  char *folder = make_cache_folder(), *path = NULL;
  unsigned long long hash = hash_text(HASH_START, entry->key);
  if (folder) path = new_text("%s/%s-%016llx" SUFFIX, folder, entry->project, hash);
  const unsigned char *start = path ? map_or_write(entry, folder, path) : NULL;
  free(folder);
  free(path);
  return start;
}
