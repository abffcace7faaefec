/* Show a library the way to its kernel database, which a split has moved into a folder of the
   release's own. That folder mirrors site-packages, so a library that is told that it lies there
   finds the files by its usual rules. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

/* Each entry of sys.path may have a part of the folder. */
enum { MOST_PARTS = 64 };

struct parts {
  size_t count;
  char *folders[MOST_PARTS];
  bool is_used[MOST_PARTS];
};

static const char *after(const char *field) { return field + strlen(field) + 1; }

static bool add_part(const char *folder, void *context) {
  struct parts *parts = context;
  char *path = exists(folder) ? absolute_path(folder) : NULL;
  if (path) parts->folders[parts->count++] = path;
  return parts->count == MOST_PARTS;
}

/* Marks the first part that has `file` as used, and adds its state to `*hash`. */
static bool find_file(struct parts *parts, const char *file, uint64_t *hash) {
  for (size_t i = 0; i < parts->count; i++) {
    char *path = new_text("%s/%s", parts->folders[i], file);
    bool is_there = path && exists(path);
    if (is_there) {
      struct file_status status = {0};
      *strrchr(path, '/') = 0;
      read_file_status(path, &status);
      *hash = hash_text(*hash, path);
      *hash = hash_bytes(*hash, (struct bytes){(const void *)&status.changed_at, sizeof(uint64_t)});
    }
    free(path);
    if (is_there) return parts->is_used[i] = true;
  }
  return false;
}

/* The marker lists one file for each set of GPUs, where a split binary's lists packs. */
static char *choose_folder(struct choice *choice, const char *own_file, struct parts *parts) {
  const struct marker *marker = choice->marker;
  uint64_t hash = HASH_START;
  find_file(parts, own_file, &hash);
  for (size_t i = 0; i < marker->pack_count; i++)
    choice->packs[i].file.size = find_file(parts, marker->packs[i].file_name, &hash);
  size_t count = 0;
  for (size_t i = 0; i < parts->count; i++) {
    if (parts->is_used[i]) parts->folders[count++] = parts->folders[i];
    else free(parts->folders[i]);
  }
  parts->count = count;
  if (count < 2) return count ? new_text("%s", parts->folders[0]) : NULL;
  char *merged = merge_folders(parts->folders, count, own_file, hash);
  if (merged) return merged;
  warn_once("a kernel database of %s is spread over %s and %s, and only the first is read. Install "
            "its device wheels beside it", marker->project, parts->folders[0], parts->folders[1]);
  return new_text("%s", parts->folders[0]);
}

static char *find_folder(const struct reader *reader, const void *address) {
  struct choice *choice = calloc(1, sizeof *choice);
  struct parts *parts = calloc(1, sizeof *parts);
  struct pack *packs = calloc(reader->marker.pack_count + 1, sizeof *packs);
  char *folder = NULL;
  if (choice && parts && packs) {
    choice->marker = &reader->marker;
    choice->address = address;
    choice->path = reader->path;
    choice->packs = packs;
    visit_places(choice, add_part, parts);
    folder = choose_folder(choice, reader->own_file, parts);
    explain("finds the database of %s in %s", reader->path, folder ? folder : "no folder");
    choice->runtime = find_runtime(address);
    read_machine(&choice->machine);
    advise(choice);
    for (size_t i = 0; i < parts->count; i++) free(parts->folders[i]);
  }
  free(choice);
  free(parts);
  free(packs);
  return folder;
}

static char *absolute_site(const struct marker *marker, const char *binary) {
  char *site = binary ? site_of(marker, binary) : NULL, *path = site ? absolute_path(site) : NULL;
  free(site);
  return path;
}

static struct reader *new_reader(char *path, struct bytes note, const void *address) {
  struct reader *reader = calloc(1, sizeof *reader + note.size);
  if (!reader) return NULL;
  reader->path = path;
  reader->library = memcpy(reader->note, note.start, reader->note_size = note.size);
  reader->own_file = after(reader->library);
  const char *field = reader->variables = after(reader->own_file);
  while (*field) field = after(after(field));
  if (!read_marker(after(field), &reader->marker)) return free(reader), NULL;

  char *real = real_path(address);
  reader->sites[0] = absolute_site(&reader->marker, path);
  reader->sites[1] = absolute_site(&reader->marker, real);
  free(real);
  reader->folder = find_folder(reader, address);
  const char *end = strrchr(reader->own_file, '/');
  if (reader->folder)
    reader->mirrored_path = new_text("%s%s%.*s%s", reader->folder, end ? "/" : "",
                                     end ? (int)(end - reader->own_file) : 0, reader->own_file,
                                     strrchr(path, '/'));
  return reader;
}

/* It only grows at its head, so threads need no lock. */
static struct reader *readers;

const struct reader *reader_at(const void *address) {
  struct bytes note = find_note(address);
  char *path = note.size ? opened_path(address) : NULL;
  if (!path) return NULL;
  struct reader *reader = __atomic_load_n(&readers, __ATOMIC_ACQUIRE);
  while (reader && (strcmp(reader->path, path) || reader->note_size != note.size ||
                    memcmp(reader->note, note.start, note.size)))
    reader = reader->earlier;
  if (reader || !(reader = new_reader(path, note, address))) {
    free(path);
  } else {
    reader->earlier = __atomic_load_n(&readers, __ATOMIC_ACQUIRE);
    while (!__atomic_compare_exchange_n(&readers, &reader->earlier, reader, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE))
      continue;
  }
  return reader && reader->mirrored_path ? reader : NULL;
}

/* Like `absolute_path`, but the end of the path need not exist: its files have moved away. */
static char *resolved(const char *path) {
  char *start = new_text("%s%s", *path == '/' || strchr(path, ':') ? "" : "./", path), *found = NULL;
  size_t whole = start ? strlen(start) : 0;
  while (start && !(found = absolute_path(start)) && strrchr(start, '/')) *strrchr(start, '/') = 0;
  if (found) append(&found, "%s", path + strlen(path) - (whole - strlen(start)));
  free(start);
  return found;
}

/* What follows `folder` in `path`, from the slash on. NULL if the path is not inside. */
static const char *below(const char *folder, const char *path) {
#ifdef _WIN32
  while (*folder && tolower((unsigned char)*folder) == tolower((unsigned char)*path)) folder++, path++;
#else
  while (*folder && *folder == *path) folder++, path++;
#endif
  return !*folder && (*path == '/' || !*path) ? path : NULL;
}

static char *if_moved(const struct reader *reader, const char *path_from_site) {
  char *moved = new_text("%s%s", reader->folder, path_from_site);
  if (moved && exists(moved)) return moved;
  free(moved);
  return NULL;
}

static char *in_place_of(const struct reader *reader, const char *value) {
  char *path = resolved(value), *moved = NULL;
  for (size_t i = 0; path && !moved && i < 2; i++) {
    const char *rest = reader->sites[i] ? below(reader->sites[i], path) : NULL;
    if (rest) moved = if_moved(reader, rest);
  }
  free(path);
  return moved;
}

static char *in_place_of_nothing(const struct reader *reader, const char *usual) {
  char *from_site = new_text("/%s", usual), *path = from_site ? if_moved(reader, from_site) : NULL;
  for (size_t i = 0; from_site && !path && i < 2; i++) {
    if (reader->sites[i]) path = new_text("%s%s", reader->sites[i], from_site);
    if (path && !exists(path)) free(path), path = NULL;
  }
  free(from_site);
  return path;
}

/* Libraries ask for some variables on every call, and finding the caller takes a lock. */
bool may_name_a_database(const char *name) {
  return name && (strstr(name, "PATH") || strstr(name, "HELPER"));
}

char *redirected_variable(const void *caller, const char *name, const char *value) {
  const struct reader *reader = reader_at(caller);
  for (const char *field = reader ? reader->variables : ""; *field; field = after(after(field))) {
    if (strcmp(field, name)) continue;
    if (value && *value) return in_place_of(reader, value);
    return *after(field) ? in_place_of_nothing(reader, after(field)) : NULL;
  }
  return NULL;
}
