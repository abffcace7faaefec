/* libFuzzer's target: whatever a pack holds, the reader and the join stay inside it. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "../layout.h"
#include "../loader.h"

enum { HEADER_BYTES = 56, ROW_BYTES = 24, MOST_BUNDLES = 8 };

/* Follows each entry, as the runtime would, and returns how many there are. */
static uint64_t follow_entries(struct bytes bundle) {
  bool is_compressed = !memcmp(bundle.start, "CCOB", 4);
  int width = is_compressed && bundle.start[4] == 3 ? 8 : 4;
  size_t table_at = is_compressed ? 16 + 2 * width + TABLE_FRAME_START_BYTES : 0;
  uint64_t raw_size = is_compressed ? read_number(bundle.start + 8 + width, width) : bundle.size;
  assert(!is_compressed || read_number(bundle.start + 8, width) == bundle.size);
  uint64_t count = read_number(bundle.start + table_at + strlen(BUNDLE_MAGIC), 8);
  size_t entries_at = table_at + TABLE_HEADER_BYTES;
  struct bytes rest = {bundle.start + entries_at, bundle.size - entries_at};
  for (uint64_t left = count; left; left--) {
    struct entry entry;
    assert(next_entry(&rest, &entry));
    assert(entry.offset <= raw_size && entry.size <= raw_size - entry.offset);
  }
  return count;
}

static void join_and_follow(const struct bundle *parts, size_t count) {
  struct join join = {.parts = parts, count, "gfx1030,gfx90a,", parts[0].is_compressed};
  if (!plan_join(&join)) return;
  /* From the heap, so that AddressSanitizer sees a write past its end. */
  unsigned char *joined = calloc(1, join.size);
  write_head(&join, joined);
  uint64_t size = join.head_size;
  for (size_t i = 0; i < count; size += parts[i++].code.size)
    memcpy(joined + size, parts[i].code.start, parts[i].code.size);
  assert(size == join.size && follow_entries((struct bytes){joined, size}) >= 1);
  free(joined);
}

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
  struct bytes file = {data, size};
  char identity[33] = {0};
  if (size >= HEADER_BYTES) memcpy(identity, data + 24, 32);
  struct pack pack;
  if (open_pack(file, identity, &pack)) {
    /* A checksum stops most damage, but the reader must not rely on one. */
    size_t rows = size < HEADER_BYTES ? 0 : (size - HEADER_BYTES) / ROW_BYTES;
    pack = (struct pack){file, rows < MOST_BUNDLES ? rows : MOST_BUNDLES};
  }
  struct bundle parts[MOST_BUNDLES];
  size_t count = 0;
  for (uint64_t wrapper = 0; wrapper < MOST_BUNDLES; wrapper++)
    if (find_bundle(&pack, wrapper, &parts[count])) follow_entries(parts[count++].whole);
  has_generic_code(&pack);
  if (count) join_and_follow(parts, count);
  return 0;
}
