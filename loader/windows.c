/* What the loader needs from Windows. */
#include <stdio.h>
#include <string.h>

#include "windows_paths.h"

#define REGISTER "__hipRegisterFatBinary"

HMODULE module_at(const void *address) {
  HMODULE module = NULL;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      address, &module);
  return module;
}

char *opened_path(const void *address) {
  HMODULE module = module_at(address);
  wchar_t *wide = module ? new_wide_path() : NULL;
  char *path = wide && GetModuleFileNameW(module, wide, LONGEST_PATH) ? narrow_path(wide) : NULL;
  free(wide);
  return path;
}

char *real_path(const void *address) {
  char *opened = opened_path(address), *path = NULL;
  HANDLE handle = opened ? open_file(opened, 0, OPEN_EXISTING) : NULL;
  wchar_t *wide = handle ? new_wide_path() : NULL;
  DWORD length = wide ? GetFinalPathNameByHandleW(handle, wide, LONGEST_PATH, 0) : 0;
  /* It starts with the prefix for long paths, which a path with a drive letter can do without. */
  if (length && length < LONGEST_PATH)
    path = narrow_path(length > 6 && length < MAX_PATH && wide[5] == ':' ? wide + 4 : wide);
  if (handle) CloseHandle(handle);
  free(opened);
  free(wide);
  return path;
}

/* The host's import table still names the function, and the DLL that has it. */
static void *register_function_of(const void *address) {
  const char *base = (const char *)module_at(address);
  if (!base) return NULL;
  const IMAGE_NT_HEADERS *headers = (const void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
  const IMAGE_DATA_DIRECTORY *directories = headers->OptionalHeader.DataDirectory;
  const IMAGE_IMPORT_DESCRIPTOR *library =
      (const void *)(base + directories[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress);
  for (; library->Name; library++) {
    if (!library->OriginalFirstThunk) continue;
    for (const uint64_t *name = (const void *)(base + library->OriginalFirstThunk); *name; name++) {
      if (IMAGE_SNAP_BY_ORDINAL(*name) || strcmp(base + *name + sizeof(WORD), REGISTER)) continue;
      explain("registers with %s", base + library->Name);
      return (void *)GetProcAddress(GetModuleHandleA(base + library->Name), REGISTER);
    }
  }
  return NULL;
}

/* Its age makes no difference here. The loader opens all packs, and since Windows has no zstd,
   kpack compresses only for a runtime that is sure to read that. */
struct runtime find_runtime(const void *address) {
  void *found = register_function_of(address);
  return (struct runtime){found, found, ROCM_7};
}

bool confuses_compressed_bundles(const struct runtime *runtime) { return (void)runtime, false; }
decoder *find_decoder(void) { return NULL; }

void *find_python_function(const char *name) {
  /* The DLL is named for the version, with a "t" if it is free-threaded. */
  for (int attempt = 0; attempt < 80; attempt++) {
    char dll[32];
    snprintf(dll, sizeof dll, "python3%d%s.dll", attempt / 2, attempt % 2 ? "t" : "");
    HMODULE python = GetModuleHandleA(dll);
    if (python) return (void *)GetProcAddress(python, name);
  }
  return NULL;
}

/* AMD's display driver installs this library. */
bool has_gpu_driver(void) { return SearchPathW(NULL, L"atiadlxx.dll", NULL, 0, NULL, NULL) > 0; }

/* The runtime goes on reading what the loader has handed out, so it must never be unloaded. */
BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved) {
  (void)reserved;
  HMODULE pinned;
  if (reason == DLL_PROCESS_ATTACH)
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const void *)self, &pinned);
  return TRUE;
}
