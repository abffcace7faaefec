/* Messages on standard error. */
#include <stdarg.h>
#include <stdio.h>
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
  fprintf(stderr, "%s%s\n", start, text);
  fflush(stderr);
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
  char text[PATH_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (is_new(text)) write_line("kpack: ", text);
}

void explain(const char *format, ...) {
  const char *setting = getenv("KPACK_DEBUG");
  if (!setting || !*setting || !strcmp(setting, "0")) return;
  char text[PATH_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  write_line("kpack: the loader ", text);
}
