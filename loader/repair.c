/* Find the device wheels that an installer takes to be in order, in the installed metadata. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

#define REQUIRES "\nRequires-Dist: "
#define IN_A_PIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.+!="

/* As in names of projects, case does not count, and "-", "_" and "." are the same. */
static int folded(char letter) {
  return letter == '-' || letter == '.' ? '_' : tolower((unsigned char)letter);
}

/* Replaces the text in `*context` with `name`, if that is another spelling of it. */
static bool take_if_same(const char *name, void *context) {
  char *wanted = context;
  size_t at = 0;
  while (name[at] && folded(name[at]) == folded(wanted[at])) at++;
  if (name[at] || wanted[at]) return false;
  strcpy(wanted, name);
  return true;
}

/* The name of a package's metadata folder, if that version is installed in `site`. */
static char *find_package(const char *site, const char *name, size_t length, const char *version) {
  char *folder = new_text("%.*s-%s.dist-info", (int)length, name, version);
  if (folder && visit_folder(site, take_if_same, folder)) return folder;
  free(folder);
  return NULL;
}

static char *read_metadata(const char *site, const struct marker *marker) {
  char *folder = find_package(site, marker->project, strlen(marker->project), marker->version);
  char *path = folder ? new_text("%s/%s/METADATA", site, folder) : NULL, *text = NULL;
  struct bytes file;
  if (path && map_file(path, &file) && file.size) {
    text = new_text("%.*s", (int)file.size, file.start);
    unmap_file(file);
  }
  free(folder);
  free(path);
  return text;
}

/* `pin` is NAME==VERSION. */
static bool is_installed(const char *site, const char *pin) {
  size_t length = strcspn(pin, "=");
  char *folder = find_package(site, pin, length, pin + length + strspn(pin + length, "="));
  bool is_found = folder;
  free(folder);
  return is_found;
}

/* An extra also requires the switch, but with a range of versions. */
char *installed_requirements(const struct choice *choice, const char *extra) {
  char *site = site_of(choice->marker, choice->path);
  char *text = site ? read_metadata(site, choice->marker) : NULL;
  char *condition = new_text("; extra == \"device-%s\"", extra), *found = NULL;
  for (char *pin = condition ? text : NULL, *end; pin && (pin = strstr(pin, REQUIRES)); pin = end) {
    pin += strlen(REQUIRES);
    end = pin + strspn(pin, IN_A_PIN);
    if (strncmp(end, condition, strlen(condition))) continue;
    *end++ = 0;
    if (!strstr(pin, "==")) continue;
    if (!is_installed(site, pin)) {
      free(found);
      found = NULL;
      break;
    }
    append_argument(&found, pin);
  }
  free(site);
  free(text);
  free(condition);
  return found;
}

/* A freezer leaves the package's metadata behind, as does a person who copies a library. */
static char *folder_if_astray(const struct marker *marker, const char *binary) {
  char *way = site_of(marker, binary), *site = way ? absolute_path(way) : NULL;
  char *package =
      site ? find_package(site, marker->project, strlen(marker->project), marker->version) : NULL;
  char *folder = site && !package ? new_text("%s/%s", site, marker->folder_from_site) : NULL;
  free(way);
  free(site);
  free(package);
  if (folder && !exists(folder)) return folder;
  free(folder);
  return NULL;
}

char *stray_pack_folder(const struct choice *choice) {
  char *as_opened = folder_if_astray(choice->marker, choice->path);
  char *real = as_opened ? real_path(choice->address) : NULL;
  char *folder = real ? folder_if_astray(choice->marker, real) : NULL;
  free(as_opened);
  free(real);
  return folder;
}
