/* What a DLL with a moved database calls in place of Windows' functions. Each answers as the
   original does, except about that DLL's own path and its database's variables. */
#include <string.h>
#include <wchar.h>

#include "windows_paths.h"

#define NOTE_SECTION ".kpackdb"

struct bytes find_note(const void *address) {
  const unsigned char *base = (const void *)module_at(address);
  if (!base) return (struct bytes){0};
  const IMAGE_NT_HEADERS *headers = (const void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
  const IMAGE_SECTION_HEADER *section = IMAGE_FIRST_SECTION(headers);
  for (unsigned i = 0; i < headers->FileHeader.NumberOfSections; i++, section++) {
    if (memcmp(section->Name, NOTE_SECTION, sizeof section->Name)) continue;
    const uint32_t *size = (const void *)(base + section->VirtualAddress);
    return (struct bytes){(const void *)(size + 1), *size};
  }
  return (struct bytes){0};
}

/* Windows lets only administrators make symlinks. */
char *merge_folders(char *const *folders, size_t count, const char *own_file, uint64_t key) {
  return (void)folders, (void)count, (void)own_file, (void)key, NULL;
}

/* The path in the system's code page, which the functions that end in A use. It is never freed. */
static char *lasting_ansi_path(const char *path) {
  wchar_t *wide = path ? wide_path(path) : NULL;
  int size = wide ? WideCharToMultiByte(CP_ACP, 0, wide, -1, NULL, 0, NULL, NULL) : 0;
  char *ansi = size ? malloc((size_t)size) : NULL, *lasting = NULL;
  if (ansi && WideCharToMultiByte(CP_ACP, 0, wide, -1, ansi, size, NULL, NULL))
    lasting = lasting_copy(ansi, (size_t)size);
  free(wide);
  free(ansi);
  return lasting;
}

static const char *mirrored_path(HMODULE module) {
  const struct reader *reader = module ? reader_at(module) : NULL;
  return reader ? reader->mirrored_path : NULL;
}

/* As GetModuleFileName does, this cuts a path that is too long, and says so. */
static DWORD copy_path(void *buffer, DWORD room, const void *path, size_t length, size_t width) {
  bool fits = length < room;
  if (room) {
    size_t copied = (fits ? length : room - 1) * width;
    memcpy(buffer, path, copied);
    memset((char *)buffer + copied, 0, width);
  }
  SetLastError(fits ? ERROR_SUCCESS : ERROR_INSUFFICIENT_BUFFER);
  return fits ? (DWORD)length : room;
}

EXPORTED DWORD IN_PLACE_OF(GetModuleFileNameA)(HMODULE module, char *buffer, DWORD room) {
  const char *path = lasting_ansi_path(mirrored_path(module));
  return path ? copy_path(buffer, room, path, strlen(path), 1)
              : GetModuleFileNameA(module, buffer, room);
}

EXPORTED DWORD IN_PLACE_OF(GetModuleFileNameW)(HMODULE module, wchar_t *buffer, DWORD room) {
  const char *mirrored = mirrored_path(module);
  wchar_t *path = mirrored ? wide_path(mirrored) : NULL;
  if (!path) return GetModuleFileNameW(module, buffer, room);
  DWORD length = copy_path(buffer, room, path, wcslen(path), sizeof *path);
  free(path);
  return length;
}

/* From the library dlfcn-win32, which AOTriton links before 0.13. It asks only for the path. */
struct address_info {
  const char *file_name;
  const void *file_base, *symbol_name, *symbol_address;
};

EXPORTED int IN_PLACE_OF(dladdr)(const void *address, struct address_info *info) {
  HMODULE module = module_at(address);
  const char *mirrored = mirrored_path(module);
  char *opened = module && !mirrored ? opened_path(address) : NULL;
  *info = (struct address_info){lasting_ansi_path(mirrored ? mirrored : opened), module, 0, 0};
  free(opened);
  return info->file_name != NULL;
}

static char *answer(const void *caller, const char *name, const wchar_t *wide_value) {
  char *value = wide_value ? narrow_path(wide_value) : NULL;
  char *path = redirected_variable(caller, name, value), *lasting = lasting_ansi_path(path);
  free(value);
  free(path);
  return lasting;
}

EXPORTED char *IN_PLACE_OF(getenv)(const char *name) {
  char *value = getenv(name), *path = NULL;
  wchar_t *wide = may_name_a_database(name) ? new_wide_path() : NULL;
  if (wide && MultiByteToWideChar(CP_ACP, 0, value ? value : "", -1, wide, LONGEST_PATH))
    path = answer(__builtin_return_address(0), name, wide);
  free(wide);
  return path ? path : value;
}

/* It returns the room that it needs if that is more than it has, and else the value's length. */
EXPORTED DWORD IN_PLACE_OF(GetEnvironmentVariableA)(const char *name, char *buffer, DWORD room) {
  wchar_t wide_name[128], *wide = may_name_a_database(name) ? new_wide_path() : NULL;
  const char *path = NULL;
  if (wide && MultiByteToWideChar(CP_ACP, 0, name, -1, wide_name, 128)) {
    bool is_set = GetEnvironmentVariableW(wide_name, wide, LONGEST_PATH);
    path = answer(__builtin_return_address(0), name, is_set ? wide : NULL);
  }
  free(wide);
  if (!path) return GetEnvironmentVariableA(name, buffer, room);
  DWORD length = (DWORD)strlen(path);
  return length < room ? copy_path(buffer, room, path, length, 1) : length + 1;
}
