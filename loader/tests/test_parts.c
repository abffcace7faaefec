/* The parts of the loader that need no binary and no runtime. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "../loader.h"

static void test_lists(void) {
  assert(list_has("gfx90a,gfx1100", "gfx90a") && list_has("gfx90a,gfx1100,", "gfx1100"));
  assert(!list_has("gfx1100", "gfx110") && !list_has("gfx110", "gfx1100") && !list_has("", ""));
}

static void test_the_checksum_is_zlibs(void) {
  assert(crc32_of(0, (struct bytes){(const void *)"123456789", 9}) == 0xCBF43926);
}

static void test_a_marker(void) {
  const char text[] = "kpack3\0demo\0" "1.0\0.kpack\0demo/.kpack\0\0path\0" "400\0"
                      "a.kpack\0hash\0" "11\0gfx1100\0b.kpack\0other\0\0\0\0"
                      "url\0gfx1100\0gfx1101,gfx1100 gfx1100 gfx1151,gfx1150\0gfx1150\0"
                      "gfx1101,gfx1100\0checksum";
  struct marker marker;
  assert(read_marker(text, &marker));
  assert(marker.size == sizeof text && marker.pack_count == 2);
  assert(!strcmp(marker.version, "1.0") && !strcmp(marker.folder_from_site, "demo/.kpack"));
  assert(!strcmp(marker.packs[0].gpus, "gfx1100") && !strcmp(marker.packs[1].identity, "other"));
  assert(!strcmp(marker.index_url, "url") && !strcmp(marker.built_in_gpus, "gfx1150"));
  assert(list_has(row_for(marker.related_gpus, "gfx1151"), "gfx1150"));
  assert(!list_has(row_for(marker.related_gpus, "gfx1100"), "gfx1151"));
  assert(!row_for(marker.related_gpus, "gfx1150") && !row_for("", "gfx90a"));
  assert(!strcmp(row_for(marker.stand_ins, "gfx1101"), "gfx1100"));
  free(marker.packs);
}

static void *warn_often(void *unused) {
  for (int number = 0; number < 200; number++) warn_once("warning %d\x1b", number);
  return unused;
}

/* The caller counts the lines. */
static void warn_in_threads(void) {
  pthread_t threads[8];
  for (int i = 0; i < 8; i++) assert(!pthread_create(&threads[i], NULL, warn_often, NULL));
  for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}

int main(void) {
  test_lists();
  test_the_checksum_is_zlibs();
  test_a_marker();
  warn_in_threads();
}
