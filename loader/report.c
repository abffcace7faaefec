/* Messages on standard error. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

struct warning {
  struct warning *earlier;
  char text[];
};

/* It only grows at its head, so threads need no lock. */
static struct warning *warnings;

static void write_line(const char *start, char *text) {
  /* A folder's name must not steer the terminal. */
  for (char *next = text; *next; next++)
    if ((unsigned char)*next < ' ' || *next == 0x7F) *next = '?';
  char *line = new_text("%s%s\n", start, text);
  if (line) write_error(line);
  free(line);
}

static bool is_new(const char *text) {
  struct warning *added = malloc(sizeof *added + strlen(text) + 1);
  if (!added) return true;
  strcpy(added->text, text);
  added->earlier = __atomic_load_n(&warnings, __ATOMIC_ACQUIRE);
  do {
    for (struct warning *earlier = added->earlier; earlier; earlier = earlier->earlier) {
      if (strcmp(earlier->text, text)) continue;
      free(added);
      return false;
    }
  } while (!__atomic_compare_exchange_n(&warnings, &added->earlier, added, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE));
  return true;
}

void warn_once(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = new_text_from(format, arguments);
  va_end(arguments);
  if (!text) write_error("kpack: memory ran out\n");
  else if (is_new(text)) write_line("kpack: ", text);
  free(text);
}

void explain(const char *format, ...) {
  const char *setting = getenv("KPACK_DEBUG");
  if (!setting || !*setting || !strcmp(setting, "0")) return;
  va_list arguments;
  va_start(arguments, format);
  char *text = new_text_from(format, arguments);
  va_end(arguments);
  if (text) write_line("kpack: the loader ", text);
  free(text);
}
