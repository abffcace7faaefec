/* Asks AMD's rocm_kpack.dll for a kernel: BINARY INDEX TARGET. Reads ./marker, writes ./kernel. */
#include <stdio.h>
#include <windows.h>

int main(int count, char **arguments) {
  static char marker[65536];
  fread(marker, 1, sizeof marker, fopen("marker", "rb"));
  HMODULE loader = LoadLibraryA("rocm_kpack.dll");
  if (!loader) return fprintf(stderr, "cannot load rocm_kpack.dll\n"), 1;
  int (*create)() = (void *)GetProcAddress(loader, "kpack_cache_create");
  int (*load)() = (void *)GetProcAddress(loader, "kpack_load_code_object");

  char binary[MAX_PATH];
  GetFullPathNameA(arguments[1], sizeof binary, binary, NULL);
  void *cache, *kernel;
  size_t size;
  int error = create(&cache);
  if (!error) error = load(cache, marker, binary, atoi(arguments[2]), arguments + 3, (size_t)1, &kernel, &size);
  if (error) return fprintf(stderr, "loader error %d\n", error), 1;
  FILE *out = fopen("kernel", "wb");
  return fwrite(kernel, 1, size, out) != size || fclose(out);
}
