/* Text on the heap, lists, and hashes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

char *new_text_from(const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  char *text = length < 0 ? NULL : malloc((size_t)length + 1);
  if (text) vsnprintf(text, (size_t)length + 1, format, arguments);
  return text;
}

char *new_text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = new_text_from(format, arguments);
  va_end(arguments);
  return text;
}

void append(char **text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *start = *text, *end = new_text_from(format, arguments);
  va_end(arguments);
  *text = end ? new_text("%s%s", start ? start : "", end) : NULL;
  free(start);
  free(end);
}

void append_argument(char **command, const char *requirement) {
  /* Between double quotes, bash would take an epoch's "!" for a reference to its history. */
  char quote = strchr(requirement, '!') ? '\'' : '"';
  append(command, " %c%s%c", quote, requirement, quote);
}

static struct bytes next_item(const char **list) {
  struct bytes item = {(const void *)*list, strcspn(*list, ", ")};
  *list += item.size + ((*list)[item.size] == ',');
  return item;
}

bool next_gpu(const char **list, char gpu[GPU_NAME_BYTES]) {
  struct bytes item = next_item(list);
  snprintf(gpu, GPU_NAME_BYTES, "%.*s", (int)item.size, item.start);
  return item.size;
}

bool list_has(const char *list, const char *item) {
  for (struct bytes next; (next = next_item(&list)).size;)
    if (next.size == strlen(item) && !memcmp(next.start, item, next.size)) return true;
  return false;
}

/* FNV-1a */
uint64_t hash_bytes(uint64_t hash, struct bytes bytes) {
  for (size_t at = 0; at < bytes.size; at++) hash = (hash ^ bytes.start[at]) * 0x100000001B3;
  return hash;
}

uint64_t hash_text(uint64_t hash, const char *text) {
  return hash_bytes(hash, (struct bytes){(const void *)text, strlen(text)});
}

struct copy {
  struct copy *earlier;
  size_t size;
  char content[];
};

/* It only grows at its head, so threads need no lock. */
static struct copy *copies;

void *lasting_copy(const void *content, size_t size) {
  struct copy *copy = __atomic_load_n(&copies, __ATOMIC_ACQUIRE);
  while (copy && (copy->size != size || memcmp(copy->content, content, size))) copy = copy->earlier;
  if (copy) return copy->content;
  if (!(copy = malloc(sizeof *copy + size))) return NULL;
  memcpy(copy->content, content, copy->size = size);
  copy->earlier = __atomic_load_n(&copies, __ATOMIC_ACQUIRE);
  while (!__atomic_compare_exchange_n(&copies, &copy->earlier, copy, false, __ATOMIC_ACQ_REL,
                                      __ATOMIC_ACQUIRE))
    continue;
  return copy->content;
}
