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

struct join {
  const struct bundle *parts;
  size_t part_count;
  const char *placeholders;
  /* These come from the pass that counts. */
  uint64_t entry_count, table_size;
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

/* An id ends in "-gfx90a", or has features after that, as in "-gfx90a:xnack+". */
static bool is_for(struct entry entry, struct bytes gpu) {
  const unsigned char *colon = memchr(entry.id.start, ':', entry.id.size);
  size_t end = colon ? (size_t)(colon - entry.id.start) : entry.id.size;
  return end > gpu.size && !memcmp(entry.id.start + end - gpu.size, gpu.start, gpu.size);
}

static bool has_entry_for(const struct join *join, struct bytes gpu) {
  for (size_t i = 0; i < join->part_count; i++) {
    struct bytes rest = entries_of(&join->parts[i]);
    for (struct entry entry; next_entry(&rest, &entry);)
      if (is_for(entry, gpu)) return true;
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
  for (const char *list = join->placeholders; *list && real.size;) {
    real.id = (struct bytes){(const void *)list, strcspn(list, ",")};
    list += real.id.size + (list[real.id.size] == ',');
    if (has_entry_for(join, real.id)) continue;
    put_entry(output, real, DEVICE_PREFIX);
    count++;
  }
  return count;
}

/* The runtime keeps decompressed code under this hash, so each join needs its own. The heads hold
   the hashes of the parts. */
static uint64_t hash_of(const struct join *join) {
  uint64_t hash = 0xCBF29CE484222325, prime = 0x100000001B3; /* FNV-1a */
  for (size_t i = 0; i < join->part_count; i++)
    for (size_t at = 0; at < join->parts[i].head.size; at++)
      hash = (hash ^ join->parts[i].head.start[at]) * prime;
  for (const char *next = join->placeholders; *next; next++)
    hash = (hash ^ (unsigned char)*next) * prime;
  return hash;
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

static void put_bundle(struct output *output, const struct join *join) {
  if (join->parts[0].is_compressed) {
    put_compressed_head(output, join);
  } else {
    put_table(output, join);
    output->size = padded_table_size(join->table_size);
  }
  for (size_t i = 0; i < join->part_count; i++)
    put(output, join->parts[i].code.start, join->parts[i].code.size);
}

const void *join_bundles(const struct bundle *parts, size_t count, const char *placeholders) {
  for (size_t i = 1; i < count; i++)
    if (parts[i].is_compressed != parts[0].is_compressed) return NULL;
  struct join join = {parts, count, placeholders, 0, 0};
  struct output table = {0}, whole = {0};
  join.entry_count = put_table(&table, &join);
  join.table_size = table.size;
  if (join.table_size > LARGEST_TABLE_BYTES) return NULL;
  put_bundle(&whole, &join);
  whole = (struct output){map_memory(whole.size), 0};
  if (whole.start) put_bundle(&whole, &join);
  return whole.start;
}
