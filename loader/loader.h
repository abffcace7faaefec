/* kpack's loader. SPDX-License-Identifier: MIT-0

   A split binary calls this library in place of __hipRegisterFatBinary. The loader finds the
   binary's packs, and registers an ordinary bundle with the HIP runtime. docs/formats.md has the
   layout of markers and packs.

   It never starts HIP, because programs fork and set variables after an import. It takes no lock,
   and frees nothing that it has handed out, because the runtime reads bundles at any later time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_GPUS = 64, PATH_BYTES = 8192, ALIGNMENT = 4096 };

struct bytes {
  const unsigned char *start;
  size_t size;
};

/* Where a split binary lies. Paths are written with "/", and are UTF-8 on Windows. */
struct binary {
  char path[PATH_BYTES];       /* as it was opened, with no link resolved */
  char other_path[PATH_BYTES]; /* for a program, with links resolved; otherwise empty */
};

/* marker.c: what a split binary says about its packs. Lists are separated by commas. */

struct pack_listing {
  const char *file_name;
  const char *identity; /* the hash of the pack's content, which its header repeats */
  const char *majors;   /* the major versions of its targets: 11 for gfx1100 */
  const char *gpus;     /* the GPUs that need it */
};

struct marker {
  size_t size;
  const char *project, *version;
  const char *folder_from_binary, *folder_from_site;
  const char *dropped_gpus; /* the fat binary served these, and the release does not */
  const char *index_url;       /* the publisher's package index, or empty */
  const char *served_gpus;     /* by any library of the release; empty if any GPU may be */
  const char *compatible_gpus; /* lists, with spaces between them, of GPUs that can share code */
  const char *built_in_gpus;   /* those that are part of a processor */
  size_t pack_count;
  struct pack_listing *packs;
};

bool read_marker(const char *text, struct marker *marker);
bool list_has(const char *list, const char *item);

/* pack.c: the pack reader. Nothing in a pack is trusted. */

struct pack {
  struct bytes file; /* empty if the pack is not in use */
  uint32_t bundle_count;
};

/* One wrapper's bundle in one pack. */
struct bundle {
  struct bytes whole; /* as the runtime reads it */
  struct bytes head;  /* everything that comes before the padding and the code */
  struct bytes table; /* the entry table, which lies in the head */
  struct bytes code;  /* the code objects, as they are stored */
  uint64_t code_size; /* the same once decompressed */
  bool is_compressed;
};

struct entry {
  uint64_t offset, size;
  struct bytes id;
};

/* Returns what is wrong with `file`, or NULL once `pack` is filled in. */
const char *open_pack(struct bytes file, const char *identity, struct pack *pack);
/* Returns false if the pack has no code for that wrapper. */
bool find_bundle(const struct pack *pack, uint64_t wrapper, struct bundle *bundle);
/* Takes the next entry off `rest`, which starts as `entries_of` gives it. */
bool next_entry(struct bytes *rest, struct entry *entry);
struct bytes entries_of(const struct bundle *bundle);
uint64_t padded_table_size(uint64_t table_size);
uint32_t crc32_of(uint32_t crc, struct bytes bytes);

/* join.c */

/* One bundle with the entries of all `parts`, and a placeholder for each of the GPUs in the list
   `placeholders` that has none. NULL if that fails. */
const void *join_bundles(const struct bundle *parts, size_t count, const char *placeholders);

/* machine.c: the GPUs that the HIP runtime will find. */

struct machine {
  enum { NO_GPU, SOME_GPU, LISTED_GPUS } knowledge;
  bool has_driver;    /* for SOME_GPU: whether an AMD GPU is likely at all */
  uint64_t majors;    /* a bit for the major version of each GPU, hidden or overridden too */
  size_t count;       /* the visible GPUs, in the runtime's order */
  char gpus[MOST_GPUS][16];
};

void read_machine(struct machine *machine);

/* choice.c: which packs a binary uses here. */

struct choice {
  struct pack *packs; /* one for each that the marker lists */
  char placeholders[MOST_GPUS * 16];
};

bool choose_packs(const struct marker *marker, const struct binary *binary, bool early_runtime,
                  struct choice *choice);

/* search_path.c */

/* Calls `visit` with each folder of Python's module search path, until it returns true. */
bool visit_search_path(bool (*visit)(const char *folder, void *context), void *context);

/* report.c */

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, format_at + 1)))
/* Writes a line to standard error, unless this process has written that line before. */
void warn_once(const char *format, ...) PRINTF_LIKE(1);
/* Writes a line to standard error if KPACK_DEBUG is set. */
void explain(const char *format, ...) PRINTF_LIKE(1);

/* linux.c and windows.c. */

typedef void *register_function(const void *wrapper);

/* Finds the binary that holds `address`. */
bool find_binary(const void *address, struct binary *binary);
/* The __hipRegisterFatBinary that this binary would have called if it were fat. */
register_function *find_runtime(const void *address);
/* Whether that runtime is from before ROCm 6.2. */
bool has_early_runtime(const void *address);
/* Returns false if there is no such file. One that cannot be read is empty. */
bool map_file(const char *path, struct bytes *file);
void unmap_file(struct bytes file);
/* Says whether the reads that follow are far apart, so that reading ahead would be wasted. */
void expect_scattered_reads(struct bytes file, bool scattered);
/* Zeroed memory that is one mapping. */
unsigned char *map_memory(size_t size);
void *find_python_function(const char *name);
bool has_gpu_driver(void);
