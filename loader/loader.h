/* kpack's loader. SPDX-License-Identifier: MIT-0

   A split binary calls this library in place of __hipRegisterFatBinary. The loader finds the
   binary's packs, and registers an ordinary bundle with the HIP runtime. docs/formats.md has the
   layout of markers and packs.

   It never starts HIP, because programs fork and set variables after an import. It takes no lock,
   and frees nothing that it has handed out, because the runtime reads bundles at any later time.
   Paths and messages are on the heap, because a thread may have very little stack.

   Paths are written with "/", and are UTF-8 on Windows. The caller frees a `char *` that a function
   returns. It is NULL if there is no answer, or no memory. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_GPUS = 64, GPU_NAME_BYTES = 16, ALIGNMENT = 4096 };

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

struct bytes {
  const unsigned char *start;
  size_t size;
};

/* text.c */

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, format_at + 1)))
char *new_text(const char *format, ...) PRINTF_LIKE(1);
char *new_text_from(const char *format, va_list arguments);
/* Adds to `*text`, which may start as NULL. */
void append(char **text, const char *format, ...) PRINTF_LIKE(2);
/* Adds a space and a requirement, in quotes for a shell. */
void append_argument(char **command, const char *requirement);
/* Lists of GPUs are separated by commas, and end at a space or with the text. This takes the next
   name off `*list`. */
bool next_gpu(const char **list, char gpu[GPU_NAME_BYTES]);
bool list_has(const char *list, const char *item);
#define QUOTED(name) #name
#define NAME_OF(macro) QUOTED(macro)
/* Returns a copy that is never freed. Equal contents share one. */
void *lasting_copy(const void *content, size_t size);
#define HASH_START 0xCBF29CE484222325
uint64_t hash_bytes(uint64_t hash, struct bytes bytes);
uint64_t hash_text(uint64_t hash, const char *text);

/* marker.c: what a split binary says about its packs. */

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
  const char *dropped_gpus;    /* the fat binary served these, and the release does not */
  const char *index_url;       /* the publisher's package index, or empty */
  const char *served_gpus;     /* by any library of the release; empty if any GPU may be */
  const char *related_gpus;    /* a row for each known GPU: those whose code it may be given */
  const char *built_in_gpus;   /* those that are part of a processor */
  const char *stand_ins;       /* a row for an unserved GPU: a served one whose code it can run */
  size_t pack_count;
  struct pack_listing *packs;
};

bool read_marker(const char *text, struct marker *marker);
/* Rows are lists of GPUs with spaces between them. This returns the rest of the row that starts
   with `gpu`, or NULL if none does. */
const char *row_for(const char *rows, const char *gpu);
/* Like `list_has`, but also for the other name under which a runtime may know this GPU. */
bool names_gpu(const char *list, const char *gpu);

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
/* Whether the entry's target ends in `name`, such as "gfx90a" or "generic". */
bool is_entry_for(struct entry entry, const char *name);
bool has_generic_code(const struct pack *pack);
uint64_t padded_table_size(uint64_t table_size);
uint32_t crc32_of(uint32_t crc, struct bytes bytes);

/* join.c: one bundle with the entries of several. It is a new head, and then each part's code. */

struct join {
  const struct bundle *parts;
  size_t part_count;
  const char *placeholders; /* each of these GPUs gets an entry, if it has none */
  bool is_compressed;       /* if not, the code of a compressed part has to be decoded */
  /* `plan_join` fills in the rest. */
  uint64_t entry_count, table_size, head_size, size;
};

/* Returns false if the parts do not fit into one bundle. */
bool plan_join(struct join *join);
/* `head` is `head_size` zeros. */
void write_head(const struct join *join, unsigned char *head);

/* machine.c: the GPUs that the HIP runtime will find. */

struct gpu {
  char hardware[GPU_NAME_BYTES];
  char target[GPU_NAME_BYTES];     /* what the runtime takes it for, under the overrides set now */
  char old_target[GPU_NAME_BYTES]; /* the same, in a runtime that has no override for one GPU */
};

struct machine {
  enum { NO_GPU, SOME_GPU, LISTED_GPUS } knowledge;
  bool has_driver; /* for SOME_GPU: whether an AMD GPU is likely at all */
  /* A variable that some runtime may read differently. The targets and `visible` are then guesses. */
  const char *doubtful_variable;
  size_t count; /* hidden GPUs too, since a program may still show them */
  struct gpu gpus[MOST_GPUS];
  size_t visible_count;
  unsigned char visible[MOST_GPUS]; /* positions in `gpus`, in the runtime's order */
};

void read_machine(struct machine *machine);

/* choice.c: which packs a binary uses here. */

/* The HIP runtime's release, as far as it matters. */
enum runtime_age {
  ROCM_5,   /* Debian 13's, which is patched to give a GPU the code of a related one */
  ROCM_6_0, /* also 6.1. Up to here, no runtime reads compressed bundles */
  ROCM_6_2, /* also 6.3 and 6.4. Up to here, some distributions have Debian's patch */
  ROCM_7,   /* and later. A GPU gets only its own code, generic code or SPIR-V */
};

struct runtime {
  void *(*register_bundle)(const void *wrapper); /* __hipRegisterFatBinary */
  const void *address;                           /* any in the runtime's library */
  enum runtime_age age;
};

struct choice {
  const struct marker *marker;
  const void *address; /* any in the binary */
  const char *path;    /* the binary's, as it was opened */
  struct runtime runtime;
  struct machine machine;
  struct pack *packs; /* one for each that the marker lists */
  char **pack_paths;  /* likewise: where each open pack was found */
  bool *is_sought;    /* likewise */
};

enum supply { NEVER_BUILT, DROPPED, NOT_INSTALLED, INSTALLED };

void choose_packs(struct choice *choice);
enum supply supply_for(const struct choice *choice, const char *gpu);
/* The list of GPUs that need an entry, although they have no code. */
char *choose_placeholders(const struct choice *choice);

/* places.c: where packs are. */

/* Opens the marker's pack number `number` as `choice->packs[number]`, if it is there and sound. */
void find_pack(struct choice *choice, size_t number, size_t most_bytes);
typedef bool folder_visitor(const char *folder, void *context);
/* Calls `visit` with each place for the marker's folder, until it returns true. */
bool visit_places(const struct choice *choice, folder_visitor *visit, void *context);
/* The folder that the package of the file `binary` is installed in. */
char *site_of(const struct marker *marker, const char *binary);
bool exists(const char *path);

/* search_path.c */

/* Copies Python's module search path, if this thread can read it now. */
void remember_search_path(void);
/* Calls `visit` with each folder of that path, until it returns true. */
bool visit_search_path(folder_visitor *visit, void *context);

/* databases.c: libraries whose kernel database has moved. */

struct reader {
  struct reader *earlier;
  char *path;            /* as it was opened */
  char *sites[2];        /* where its package is installed, by that path and by its real one */
  char *folder;          /* the database's, which mirrors a site */
  char *mirrored_path;   /* where the library would lie in that folder */
  const char *library;   /* its name in other libraries' paths, such as rocblas */
  const char *own_file;  /* one that the host has beside `mirrored_path`, from the folder */
  const char *variables; /* pairs of strings: a name, and any path to give if that is not set */
  struct marker marker;
  size_t note_size;
  char note[];
};

/* The library that holds `address`. NULL unless its database has moved, and has been found. */
const struct reader *reader_at(const void *address);
bool may_name_a_database(const char *variable);
/* The path to give the library at `caller` for a variable, or NULL if `value` is right. */
char *redirected_variable(const void *caller, const char *name, const char *value);

/* linux_readers.c, linux_links.c and windows_readers.c */

#define PASTED(start, name) start##_##name
#define JOINED(start, name) PASTED(start, name)
#define IN_PLACE_OF(function) JOINED(ENTRY_POINT, function)
/* What kpack wrote about its database into the library that holds `address`. Empty if nothing. */
struct bytes find_note(const void *address);
/* A folder with the files of all `folders`, and a real one for `own_file`. `key` names it. */
char *merge_folders(char *const *folders, size_t count, const char *own_file, uint64_t key);

/* advice.c */

/* Says which of the visible GPUs get no code, and what would help. */
void advise(const struct choice *choice);

/* repair.c */

/* If the device wheels of this extra are all installed, returns their requirements, each quoted and
   after a space. Code that is missing all the same has been deleted, or the wheels are of another
   build. */
char *installed_requirements(const struct choice *choice, const char *extra);
/* Where the binary expects its folder of GPU code, if it has been copied away without that. */
char *stray_pack_folder(const struct choice *choice);

/* assemble.c: the bundles that the runtime gets. */

/* Sets the bundle of each of the first `count` wrappers that has any code. */
void assemble(const struct choice *choice, const void **bundles, size_t count);

/* cache.c: files of joined bundles, in the user's cache. */

struct draft;

struct cache_entry {
  const char *project;
  const char *key; /* all that the content depends on. The file starts with it */
  uint64_t size;
  bool (*is_sound)(const void *context, struct bytes file);
  bool (*write)(const void *context, struct draft *draft);
  const void *context;
};

/* Adds a line to a key, which ties it to the file at `path` as that is installed now. */
void append_source(char **key, const char *path);
/* Maps the entry's file, after writing it if need be. NULL if the cache cannot be used. */
const unsigned char *map_from_cache(const struct cache_entry *entry);

/* report.c */

/* Writes a line to standard error, unless this process has written that line before. */
void warn_once(const char *format, ...) PRINTF_LIKE(1);
/* Writes a line to standard error if KPACK_DEBUG is set. */
void explain(const char *format, ...) PRINTF_LIKE(1);

/* linux.c and windows.c: the binaries in this process. `address` is any in a split binary. */

/* ZSTD_decompress */
typedef size_t decoder(void *output, size_t output_size, const void *input, size_t input_size);

/* The binary's path as it was opened, and with every link resolved. */
char *opened_path(const void *address);
char *real_path(const void *address);
/* The runtime that this binary would have called if it were fat. It is all zeros if there is none. */
struct runtime find_runtime(const void *address);
/* Whether it reads compressed bundles, but may load one in place of another. */
bool confuses_compressed_bundles(const struct runtime *runtime);
decoder *find_decoder(void);
void *find_python_function(const char *name);
bool has_gpu_driver(void);

/* linux_files.c and windows_files.c */

/* Returns false if there is no such file. One that cannot be read is empty. */
bool map_file(const char *path, struct bytes *file);
/* The same, and the file counts as in use for as long as it is mapped. */
bool map_and_hold_file(const char *path, struct bytes *file);
void unmap_file(struct bytes file);
/* Says whether the reads that follow are far apart, so that reading ahead would be wasted. */
void expect_scattered_reads(struct bytes file, bool scattered);
/* Zeroed memory that is one mapping. */
unsigned char *map_memory(size_t size);
void unmap_memory(unsigned char *start, size_t size);
void write_error(const char *text);

struct file_status {
  uint64_t number; /* the inode's; 0 on Windows */
  uint64_t size;
  uint64_t changed_at; /* in nanoseconds since 1970 */
};

/* For a file or a folder, with links followed. */
bool read_file_status(const char *path, struct file_status *status);
/* A path that leads to `path` from any working folder. On Linux it has no links. */
char *absolute_path(const char *path);
/* Calls `visit` with each name in the folder, until it returns true. */
bool visit_folder(const char *folder, bool (*visit)(const char *name, void *context), void *context);

#define CACHE_NAME "kpack-joined"
/* The loader's folder in the user's cache, which no other user can write to. */
char *make_cache_folder(void);
/* On Linux, the same in the folder for temporary files. */
char *make_temporary_folder(void);
/* Keeps this machine's other processes from locking the folder, until it is unlocked or this one
   ends. Where there are no locks, a process goes on without: its draft is its own in any case. */
enum { NO_LOCK = -1, LOCKED_BY_ANOTHER = -2 };
intptr_t try_to_lock(const char *folder);
void unlock(intptr_t lock);
void sleep_milliseconds(unsigned count);
void mark_as_used(const char *path);
uint64_t free_bytes(const char *folder);
void remove_file(const char *path);
/* A draft is in use until it ends. */
void remove_unless_in_use(const char *path);

/* A file that is being written, under its final name with a dot and more added. */
struct draft {
  char *path;
  intptr_t handle;
};

bool start_draft(const char *final_path, struct draft *draft);
bool add_to_draft(struct draft *draft, struct bytes bytes);
/* Puts a whole draft on the disk under `final_path`, unless another process got there first. Any
   other draft is deleted. */
void end_draft(struct draft *draft, const char *final_path, bool is_whole);
