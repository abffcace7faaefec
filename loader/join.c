/* Join one wrapper's bundles from several packs. The runtime then picks among all their entries,
   as it does in the fat binary.

   A join is a copy, because a runtime may refuse to read beyond a bundle's own mapping. It needs
   no decoder: zstd frames may follow each other, so only the table is written anew. */
#include <string.h>

#include "layout.h"
#include "loader.h"

#define HOST_ID "host-x86_64-unknown-linux-gnu-"
#define DEVICE_PREFIX "hipv4-amdgcn-amd-amdhsa--"

enum { LONG_ENVELOPE_BYTES = 32, RAW_BLOCK = 0, LAST_RUN_BLOCK = 3 };

/* Everything is written twice. The first time, with no `start`, only counts the bytes. */
struct output {
  unsigned char *start;
  uint64_t size;
};

static void put(struct output *output, const void *bytes, size_t size) {
  if (output->start) memcpy(output->start + output->size, bytes, size);
  output->size += size;
}

static void put_number(struct output *output, uint64_t value, int size) {
  for (; size--; value >>= 8) put(output, &(unsigned char){value & 0xFF}, 1);
}

static void put_entry(struct output *output, struct entry entry, const char *id_prefix) {
  put_number(output, entry.offset, 8);
  put_number(output, entry.size, 8);
  put_number(output, strlen(id_prefix) + entry.id.size, 8);
  put(output, id_prefix, strlen(id_prefix));
  put(output, entry.id.start, entry.id.size);
}

static bool is_host_entry(struct entry entry) {
  return entry.id.size >= 5 && !memcmp(entry.id.start, "host-", 5);
}

static bool has_entry_for(const struct join *join, const char *gpu) {
  for (size_t i = 0; i < join->part_count; i++) {
    struct bytes rest = entries_of(&join->parts[i]);
    for (struct entry entry; next_entry(&rest, &entry);)
      if (is_entry_for(entry, gpu)) return true;
  }
  return false;
}

/* Returns the number of entries. */
static uint64_t put_table(struct output *output, const struct join *join) {
  uint64_t code_start = padded_table_size(join->table_size), count = 1;
  put(output, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC));
  put_number(output, join->entry_count, 8);
  put_entry(output, (struct entry){code_start, 0, {(const void *)HOST_ID, strlen(HOST_ID)}}, "");
  struct entry real = {0};
  for (const struct bundle *part = join->parts; part < join->parts + join->part_count; part++) {
    struct bytes rest = entries_of(part);
    for (struct entry entry; next_entry(&rest, &entry);) {
      if (is_host_entry(entry)) continue;
      entry.offset += code_start - padded_table_size(part->table.size);
      put_entry(output, entry, "");
      count++;
      if (entry.size) real = entry;
    }
    code_start += part->code_size;
  }
  /* A placeholder leads to another GPU's code object. The driver refuses to load that, but the
     runtime has by then gone on to the GPUs that follow. */
  const char *list = join->placeholders;
  for (char gpu[GPU_NAME_BYTES]; real.size && next_gpu(&list, gpu);) {
    if (has_entry_for(join, gpu)) continue;
    real.id = (struct bytes){(const void *)gpu, strlen(gpu)};
    put_entry(output, real, DEVICE_PREFIX);
    count++;
  }
  return count;
}

/* The runtime keeps decompressed code under this hash, so each join needs its own. The heads hold
   the hashes of the parts. */
static uint64_t hash_of(const struct join *join) {
  uint64_t hash = HASH_START;
  for (size_t i = 0; i < join->part_count; i++) hash = hash_bytes(hash, join->parts[i].head);
  return hash_text(hash, join->placeholders);
}

static void put_compressed_head(struct output *output, const struct join *join) {
  uint64_t padded = padded_table_size(join->table_size), raw_size = padded;
  uint64_t body_size = TABLE_FRAME_START_BYTES + join->table_size + TABLE_FRAME_END_BYTES;
  for (size_t i = 0; i < join->part_count; i++) {
    raw_size += join->parts[i].code_size;
    body_size += join->parts[i].code.size;
  }
  /* More runtimes read version 2. A fat bundle that was too large for it was of version 3 too. */
  bool is_long = raw_size > UINT32_MAX || ENVELOPE_BYTES + body_size > UINT32_MAX;
  put(output, is_long ? "CCOB\3\0\1\0" : "CCOB\2\0\1\0", 8);
  put_number(output, (is_long ? LONG_ENVELOPE_BYTES : ENVELOPE_BYTES) + body_size, is_long ? 8 : 4);
  put_number(output, raw_size, is_long ? 8 : 4);
  put_number(output, hash_of(join), 8);
  put(output, "\x28\xB5\x2F\xFD\xA0", 5); /* a zstd frame that states its size in four bytes */
  put_number(output, padded, 4);
  put_number(output, join->table_size << 3 | RAW_BLOCK, 3);
  put_table(output, join);
  put_number(output, (padded - join->table_size) << 3 | LAST_RUN_BLOCK, 3);
  put_number(output, 0, 1);
}

static void put_head(struct output *output, const struct join *join) {
  if (join->is_compressed) {
    put_compressed_head(output, join);
  } else {
    put_table(output, join);
    output->size = padded_table_size(join->table_size);
  }
}

bool plan_join(struct join *join) {
  struct output table = {0}, head = {0};
  join->entry_count = put_table(&table, join);
  join->table_size = table.size;
  put_head(&head, join);
  join->size = join->head_size = head.size;
  for (const struct bundle *part = join->parts; part < join->parts + join->part_count; part++) {
    if (part->is_compressed != join->parts[0].is_compressed) return false;
    join->size += join->is_compressed ? part->code.size : part->code_size;
  }
  return join->table_size <= LARGEST_TABLE_BYTES;
}

void write_head(const struct join *join, unsigned char *head) {
  put_head(&(struct output){head, 0}, join);
}
