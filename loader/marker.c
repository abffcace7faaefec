/* A marker is a row of zero-terminated strings. It is part of the binary, and so is trusted. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

static const char *take(const char **next) {
  const char *field = *next;
  *next += strlen(field) + 1;
  return field;
}

static struct pack_listing take_listing(const char **next) {
  struct pack_listing listing;
  listing.file_name = take(next);
  listing.identity = take(next);
  listing.majors = take(next);
  listing.gpus = take(next);
  return listing;
}

bool read_marker(const char *text, struct marker *marker) {
  const char *next = text;
  take(&next); /* the generation, which is this loader's */
  marker->project = take(&next);
  marker->version = take(&next);
  marker->folder_from_binary = take(&next);
  marker->folder_from_site = take(&next);
  marker->dropped_gpus = take(&next);
  take(&next); /* only kpack needs the loader's path, */
  take(&next); /* and the size of the room behind the marker */
  const char *listings = next;
  for (marker->pack_count = 0; *next; marker->pack_count++) take_listing(&next);
  take(&next); /* the empty string after the last pack */
  marker->index_url = take(&next);
  marker->served_gpus = take(&next);
  marker->related_gpus = take(&next);
  marker->built_in_gpus = take(&next);
  marker->stand_ins = take(&next);
  take(&next); /* the checksum of those lists, for kpack */
  marker->size = (size_t)(next - text);
  marker->packs = calloc(marker->pack_count + 1, sizeof *marker->packs);
  if (!marker->packs) return false;
  for (size_t i = 0; i < marker->pack_count; i++) marker->packs[i] = take_listing(&listings);
  return true;
}

const char *row_for(const char *rows, const char *gpu) {
  for (char first[GPU_NAME_BYTES]; next_gpu(&rows, first); rows++) {
    if (!strcmp(first, gpu)) return rows;
    if (!(rows = strchr(rows, ' '))) break;
  }
  return NULL;
}

/* On gfx1250's first silicon, the runtime's release decides whether it is gfx1250-strict. */
bool names_gpu(const char *list, const char *gpu) {
  char strict[2 * GPU_NAME_BYTES];
  snprintf(strict, sizeof strict, "%s-strict", gpu);
  return list_has(list, gpu) || list_has(list, strict);
}
