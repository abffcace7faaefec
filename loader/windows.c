/* What the loader needs from Windows. */
#include <stdio.h>
#include <string.h>
#include <windows.h>

#include "loader.h"

#define REGISTER "__hipRegisterFatBinary"

static HMODULE module_at(const void *address) {
  HMODULE module = NULL;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      address, &module);
  return module;
}

bool find_binary(const void *address, struct binary *binary) {
  wchar_t path[PATH_BYTES];
  HMODULE module = module_at(address);
  if (!module || !GetModuleFileNameW(module, path, PATH_BYTES) ||
      !WideCharToMultiByte(CP_UTF8, 0, path, -1, binary->path, PATH_BYTES, NULL, NULL))
    return false;
  for (char *slash = binary->path; (slash = strchr(slash, '\\'));) *slash = '/';
  binary->other_path[0] = 0;
  return true;
}

/* The host's import table still names the function, and the DLL that has it. */
register_function *find_runtime(const void *address) {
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

/* It matters only where the GPUs can be listed. */
bool has_early_runtime(const void *address) { return (void)address, false; }

bool map_file(const char *path, struct bytes *file) {
  wchar_t given[PATH_BYTES], full[PATH_BYTES];
  *file = (struct bytes){0};
  if (!MultiByteToWideChar(CP_UTF8, 0, path, -1, given, PATH_BYTES)) return false;
  DWORD length = GetFullPathNameW(given, PATH_BYTES, full, NULL);
  if (!length || length >= PATH_BYTES) return false;
  HANDLE handle = CreateFileW(full, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, NULL);
  if (handle == INVALID_HANDLE_VALUE) return GetFileAttributesW(full) != INVALID_FILE_ATTRIBUTES;
  LARGE_INTEGER size;
  HANDLE mapping = CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL);
  if (mapping && GetFileSizeEx(handle, &size)) {
    void *start = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
    if (start) *file = (struct bytes){start, (size_t)size.QuadPart};
  }
  if (mapping) CloseHandle(mapping);
  CloseHandle(handle);
  return true;
}

void unmap_file(struct bytes file) {
  if (file.size) UnmapViewOfFile(file.start);
}

void expect_scattered_reads(struct bytes file, bool scattered) { (void)file, (void)scattered; }

unsigned char *map_memory(size_t size) {
  return VirtualAlloc(NULL, size, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
}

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
