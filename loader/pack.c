/* Read a pack: a header, one row for each wrapper, and the bundles that the rows lead to. */
#include <string.h>

#include "layout.h"
#include "loader.h"

#define PACK_MAGIC "KPBN\1\0\0\0"

enum { COUNT_AT = 8, ROWS_CRC_AT = 12, FILE_SIZE_AT = 16, IDENTITY_AT = 24, HEADER_BYTES = 56 };
enum { IDENTITY_BYTES = HEADER_BYTES - IDENTITY_AT, ROW_BYTES = 24 };

uint32_t crc32_of(uint32_t crc, struct bytes bytes) {
  crc = ~crc;
  for (size_t i = 0; i < bytes.size; i++) {
    crc ^= bytes.start[i];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
  }
  return ~crc;
}

uint64_t padded_table_size(uint64_t table_size) {
  return (table_size / ALIGNMENT + 1) * ALIGNMENT;
}

/* Every offset that comes from a pack passes through here. */
static bool slice(struct bytes whole, uint64_t offset, uint64_t size, struct bytes *part) {
  if (offset > whole.size || size > whole.size - offset) return false;
  *part = (struct bytes){whole.start + offset, size};
  return true;
}

static bool skip(struct bytes whole, uint64_t offset, struct bytes *rest) {
  return offset <= whole.size && slice(whole, offset, whole.size - offset, rest);
}

static bool starts_with(struct bytes bytes, const char *text, size_t size) {
  return bytes.size >= size && !memcmp(bytes.start, text, size);
}

struct bytes entries_of(const struct bundle *bundle) {
  struct bytes rest = {0};
  skip(bundle->table, TABLE_HEADER_BYTES, &rest);
  return rest;
}

bool next_entry(struct bytes *rest, struct entry *entry) {
  if (rest->size < ENTRY_BYTES) return false;
  entry->offset = read_number(rest->start, 8);
  entry->size = read_number(rest->start + 8, 8);
  return slice(*rest, ENTRY_BYTES, read_number(rest->start + 16, 8), &entry->id) &&
         skip(*rest, ENTRY_BYTES + entry->id.size, rest);
}

static bool locate_plain_parts(struct bundle *bundle) {
  bundle->table = bundle->head;
  if (!skip(bundle->whole, padded_table_size(bundle->table.size), &bundle->code)) return false;
  bundle->code_size = bundle->code.size;
  return true;
}

static bool locate_compressed_parts(struct bundle *bundle) {
  uint64_t before = ENVELOPE_BYTES + TABLE_FRAME_START_BYTES;
  uint64_t around = before + TABLE_FRAME_END_BYTES;
  if (bundle->head.size < around) return false;
  slice(bundle->head, before, bundle->head.size - around, &bundle->table);
  skip(bundle->whole, bundle->head.size, &bundle->code);
  uint64_t stored_size = read_number(bundle->head.start + 8, 4);
  uint64_t raw_size = read_number(bundle->head.start + 12, 4);
  bundle->code_size = raw_size - padded_table_size(bundle->table.size);
  return stored_size == bundle->whole.size && bundle->code_size <= raw_size;
}

/* The runtime follows the entries without a check of its own. */
static bool has_sound_entries(const struct bundle *bundle) {
  if (bundle->table.size < TABLE_HEADER_BYTES || bundle->table.size > LARGEST_TABLE_BYTES)
    return false;
  if (!starts_with(bundle->table, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC))) return false;
  uint64_t start = padded_table_size(bundle->table.size), end = start + bundle->code_size;
  uint64_t count = 0;
  struct bytes rest = entries_of(bundle);
  for (struct entry entry; next_entry(&rest, &entry); count++)
    if (entry.offset < start || entry.offset > end || entry.size > end - entry.offset) return false;
  return !rest.size && count == read_number(bundle->table.start + strlen(BUNDLE_MAGIC), 8);
}

static const unsigned char *row_of(const struct pack *pack, uint64_t wrapper) {
  return pack->file.start + HEADER_BYTES + wrapper * ROW_BYTES;
}

bool find_bundle(const struct pack *pack, uint64_t wrapper, struct bundle *bundle) {
  if (wrapper >= pack->bundle_count) return false;
  const unsigned char *row = row_of(pack, wrapper);
  if (!slice(pack->file, read_number(row, 8), read_number(row + 8, 8), &bundle->whole) ||
      !slice(bundle->whole, 0, read_number(row + 16, 4), &bundle->head))
    return false;
  bundle->is_compressed = starts_with(bundle->head, "CCOB\2\0\1\0", 8);
  bool is_located =
      bundle->is_compressed ? locate_compressed_parts(bundle) : locate_plain_parts(bundle);
  return is_located && has_sound_entries(bundle);
}

/* An id ends in "-gfx90a", or has features after that, as in "-gfx90a:xnack+". */
bool is_entry_for(struct entry entry, const char *name) {
  const unsigned char *colon = memchr(entry.id.start, ':', entry.id.size);
  size_t end = colon ? (size_t)(colon - entry.id.start) : entry.id.size, length = strlen(name);
  return end > length && !memcmp(entry.id.start + end - length, name, length);
}

bool has_generic_code(const struct pack *pack) {
  for (uint32_t wrapper = 0; wrapper < pack->bundle_count; wrapper++) {
    struct bundle bundle;
    if (!find_bundle(pack, wrapper, &bundle)) continue;
    struct bytes rest = entries_of(&bundle);
    for (struct entry entry; next_entry(&rest, &entry);)
      if (is_entry_for(entry, "generic")) return true;
  }
  return false;
}

static bool has_sound_bundles(const struct pack *pack) {
  for (uint32_t wrapper = 0; wrapper < pack->bundle_count; wrapper++) {
    const unsigned char *row = row_of(pack, wrapper);
    if (!read_number(row + 8, 8)) continue; /* this wrapper has no code here */
    struct bundle bundle;
    if (!find_bundle(pack, wrapper, &bundle)) return false;
    if (crc32_of(0, bundle.head) != read_number(row + 20, 4)) return false;
  }
  return true;
}

const char *open_pack(struct bytes file, const char *identity, struct pack *pack) {
  if (!file.size) return "is empty, or cannot be read";
  if (file.size < HEADER_BYTES) return "is cut short";
  if (!starts_with(file, PACK_MAGIC, sizeof PACK_MAGIC - 1)) return "is not a pack of this format";
  if (strlen(identity) != IDENTITY_BYTES ||
      memcmp(file.start + IDENTITY_AT, identity, IDENTITY_BYTES))
    return "belongs to another build";
  if (read_number(file.start + FILE_SIZE_AT, 8) != file.size) return "has the wrong size";
  struct pack opened = {file, (uint32_t)read_number(file.start + COUNT_AT, 4)};
  struct bytes rows;
  if (!slice(file, HEADER_BYTES, (uint64_t)opened.bundle_count * ROW_BYTES, &rows) ||
      crc32_of(0, rows) != read_number(file.start + ROWS_CRC_AT, 4) || !has_sound_bundles(&opened))
    return "has a damaged table";
  *pack = opened;
  return NULL;
}
