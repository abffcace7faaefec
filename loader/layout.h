/* The layout of an offload bundle, as far as the pack reader and the join share it. */
#pragma once

#include <stdint.h>

#define BUNDLE_MAGIC "__CLANG_OFFLOAD_BUNDLE__"

enum {
  TABLE_HEADER_BYTES = 32, /* the magic, and the number of entries */
  ENTRY_BYTES = 24,        /* offset, size and the length of the id that follows */
  ENVELOPE_BYTES = 24,     /* a compressed bundle's header, in version 2 */
  /* There, the table is a zstd frame of its own: a raw block, and a block of repeated zeros. */
  TABLE_FRAME_START_BYTES = 12,
  TABLE_FRAME_END_BYTES = 4,
  LARGEST_TABLE_BYTES = 120000, /* a zstd block holds 128 KiB */
};

static inline uint64_t read_number(const unsigned char *at, int size) {
  uint64_t value = 0;
  while (size--) value = value << 8 | at[size];
  return value;
}
