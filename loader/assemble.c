/* Make each wrapper's bundle. Usually it is in one pack, and the runtime reads it there.

   Otherwise the binary's joined bundles are laid out one after another. If they are large, that is
   done once, in a file in the user's cache. Mapping that file takes no private memory, just as
   mapping the fat binary took none. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

enum { MOST_PRIVATE_BYTES = 1 << 20 };

/* The layout is the key, the `ends` and the joined bundles. kpack/loaders/native/joins.py reads it. */
struct assembly {
  const struct choice *choice;
  const void **bundles;
  size_t count;
  char *placeholders;
  decoder *decode;      /* only for a runtime that cannot read compressed bundles */
  struct bundle *parts; /* room for one from each pack */
  const char *key;      /* for a file in the cache: all that the bundles depend on */
  uint64_t *offsets;    /* of each wrapper's joined bundle, or 0 */
  uint64_t *ends;       /* likewise */
  uint64_t size;
};

/* Either memory for the whole layout, or a file. */
struct output {
  unsigned char *memory;
  struct draft *draft;
  uint64_t size;
};

static size_t find_parts(const struct assembly *assembly, size_t wrapper) {
  size_t count = 0;
  for (size_t i = 0; i < assembly->choice->marker->pack_count; i++)
    count += find_bundle(&assembly->choice->packs[i], wrapper, &assembly->parts[count]);
  return count;
}

static bool plan(const struct assembly *assembly, size_t wrapper, struct join *join) {
  size_t count = find_parts(assembly, wrapper);
  *join = (struct join){.parts = assembly->parts, count, assembly->placeholders};
  if (!count) return false;
  join->is_compressed = join->parts[0].is_compressed && !assembly->decode;
  if (count == 1 && !*join->placeholders && join->is_compressed == join->parts[0].is_compressed) {
    assembly->bundles[wrapper] = join->parts[0].whole.start;
    return false;
  }
  if (plan_join(join)) return true;
  warn_once("%s has packs that cannot be joined", assembly->choice->marker->project);
  return false;
}

/* Returns whether anything has to be joined. */
static bool lay_out(struct assembly *assembly) {
  uint64_t start = assembly->size = strlen(assembly->key) + 1 + assembly->count * sizeof(uint64_t);
  for (size_t i = 0; i < assembly->count; i++) {
    struct join join;
    if (!plan(assembly, i, &join)) continue;
    /* The runtime reads a plain bundle's code objects in place, so they must be aligned. */
    assembly->size += -assembly->size % (join.is_compressed ? sizeof(uint64_t) : ALIGNMENT);
    assembly->offsets[i] = assembly->size;
    assembly->ends[i] = assembly->size += join.size;
  }
  return assembly->size > start;
}

static bool put(struct output *output, const void *bytes, size_t size) {
  if (output->memory) memcpy(output->memory + output->size, bytes, size);
  output->size += size;
  return output->memory || add_to_draft(output->draft, (struct bytes){bytes, size});
}

static bool put_head(struct output *output, uint64_t offset, const struct join *join) {
  size_t padding = offset - output->size;
  unsigned char *bytes = calloc(1, padding + join->head_size);
  if (bytes) write_head(join, bytes + padding);
  bool is_done = bytes && put(output, bytes, padding + join->head_size);
  free(bytes);
  return is_done;
}

static bool put_decoded(struct output *output, const struct bundle *part, decoder *decode) {
  size_t size = part->code_size;
  if (!size) return true;
  unsigned char *code = output->memory ? output->memory + output->size : map_memory(size);
  if (!code) return false;
  bool is_done = decode(code, size, part->code.start, part->code.size) == size;
  if (output->memory) {
    output->size += size;
    return is_done;
  }
  is_done = is_done && put(output, code, size);
  unmap_memory(code, size);
  return is_done;
}

static bool put_all(struct output *output, const struct assembly *assembly) {
  bool is_done = put(output, assembly->key, strlen(assembly->key) + 1) &&
                 put(output, assembly->ends, assembly->count * sizeof(uint64_t));
  for (size_t i = 0; is_done && i < assembly->count; i++) {
    struct join join;
    if (!plan(assembly, i, &join)) continue;
    is_done = put_head(output, assembly->offsets[i], &join);
    for (const struct bundle *part = join.parts; part < join.parts + join.part_count; part++)
      is_done = is_done && (part->is_compressed == join.is_compressed
                                ? put(output, part->code.start, part->code.size)
                                : assembly->decode && put_decoded(output, part, assembly->decode));
  }
  return is_done;
}

static const unsigned char *join_in_memory(const struct assembly *assembly) {
  struct output output = {.memory = map_memory(assembly->size)};
  if (!output.memory || put_all(&output, assembly)) return output.memory;
  unmap_memory(output.memory, assembly->size);
  return NULL;
}

/* As in a pack, the tables are checked and the code is not. */
static bool has_right_tables(const void *context, struct bytes file) {
  const struct assembly *assembly = context;
  bool is_same = !memcmp(file.start + strlen(assembly->key) + 1, assembly->ends,
                         assembly->count * sizeof(uint64_t));
  for (size_t i = 0; is_same && i < assembly->count; i++) {
    struct join join;
    if (!plan(assembly, i, &join)) continue;
    unsigned char *head = calloc(1, join.head_size);
    if (head) write_head(&join, head);
    is_same = head && !memcmp(file.start + assembly->offsets[i], head, join.head_size);
    free(head);
  }
  return is_same;
}

static bool write_draft(const void *assembly, struct draft *draft) {
  return put_all(&(struct output){.draft = draft}, assembly);
}

static char *make_key(const struct assembly *assembly) {
  const struct choice *choice = assembly->choice;
  char *key = new_text("%s %s %s", NAME_OF(ENTRY_POINT), assembly->decode ? "decoded" : "stored",
                       assembly->placeholders);
  for (size_t i = 0; key && i < choice->marker->pack_count; i++)
    if (choice->packs[i].file.size) append(&key, " %s", choice->marker->packs[i].identity);
  for (size_t i = 0; key && i < choice->marker->pack_count; i++)
    if (choice->packs[i].file.size) append_source(&key, choice->pack_paths[i]);
  return key;
}

static const unsigned char *join_in_cache(struct assembly *assembly) {
  const unsigned char *joined = NULL;
  char *key = make_key(assembly);
  if (key) {
    assembly->key = key;
    lay_out(assembly);
    joined = map_from_cache(&(struct cache_entry){assembly->choice->marker->project, key,
                                                  assembly->size, has_right_tables, write_draft,
                                                  assembly});
  }
  assembly->key = "";
  free(key);
  if (!joined) lay_out(assembly);
  if (!joined) explain("cannot write to the user's cache, so joins the code in memory");
  return joined;
}

static bool has_compressed_code(const struct assembly *assembly) {
  for (size_t i = 0; i < assembly->count; i++)
    if (find_parts(assembly, i)) return assembly->parts[0].is_compressed;
  return false;
}

static bool needs_decoder(const struct assembly *assembly) {
  const struct runtime *runtime = &assembly->choice->runtime;
  return assembly->choice->machine.knowledge != NO_GPU && has_compressed_code(assembly) &&
         (runtime->age < ROCM_6_2 || confuses_compressed_bundles(runtime));
}

static decoder *choose_decoder(const struct assembly *assembly) {
  decoder *decode = find_decoder();
  if (decode) explain("decompresses the code, which this runtime cannot do");
  else
    warn_once("%s has compressed GPU code, which this HIP runtime cannot read. Install "
              "libzstd.so.1 (the package libzstd1 or libzstd), or ROCm 6.2 or later",
              assembly->choice->marker->project);
  return decode;
}

static bool find_or_join(struct assembly *assembly) {
  if (!assembly->placeholders || !assembly->parts || !assembly->offsets || !assembly->ends)
    return false;
  /* The runtime then gets no code, which is better than the wrong code. */
  if (needs_decoder(assembly) && !(assembly->decode = choose_decoder(assembly))) return true;
  if (!lay_out(assembly)) return true;
  const unsigned char *joined = NULL;
  if (assembly->size > MOST_PRIVATE_BYTES && assembly->choice->machine.knowledge != NO_GPU)
    joined = join_in_cache(assembly);
  if (!joined) joined = join_in_memory(assembly);
  for (size_t i = 0; joined && i < assembly->count; i++)
    if (assembly->offsets[i]) assembly->bundles[i] = joined + assembly->offsets[i];
  return joined;
}

void assemble(const struct choice *choice, const void **bundles, size_t count) {
  struct assembly assembly = {
      .choice = choice,
      .bundles = bundles,
      .count = count,
      .key = "",
      .placeholders = choose_placeholders(choice),
      .parts = calloc(choice->marker->pack_count + 1, sizeof *assembly.parts),
      .offsets = calloc(count + 1, sizeof *assembly.offsets),
      .ends = calloc(count + 1, sizeof *assembly.ends),
  };
  if (!find_or_join(&assembly))
    warn_once("%s cannot %s its GPU code: memory ran out%s", choice->marker->project,
              assembly.decode ? "decompress" : "join",
              assembly.decode ? ", or a pack is damaged. `kpack doctor` checks the packs" : "");
  free(assembly.placeholders);
  free(assembly.parts);
  free(assembly.offsets);
  free(assembly.ends);
}
