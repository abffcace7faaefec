/* Files and memory on Windows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "windows_paths.h"

enum { MOST_WRITTEN_BYTES = 16 << 20 };
#define TICKS_UNTIL_1970 116444736000000000ull

char *narrow_path(const wchar_t *wide) {
  int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  char *path = size ? malloc((size_t)size) : NULL;
  if (!path) return NULL;
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, size, NULL, NULL);
  for (char *slash = path; (slash = strchr(slash, '\\'));) *slash = '/';
  return path;
}

wchar_t *wide_path(const char *path) {
  wchar_t *given = new_wide_path(), *full = new_wide_path();
  DWORD length = 0;
  if (given && full && MultiByteToWideChar(CP_UTF8, 0, path, -1, given, LONGEST_PATH))
    length = GetFullPathNameW(given, LONGEST_PATH, full, NULL);
  free(given);
  if (length && length < LONGEST_PATH) return full;
  free(full);
  return NULL;
}

HANDLE open_file(const char *path, DWORD access, DWORD creation) {
  wchar_t *wide = wide_path(path);
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
  HANDLE handle = INVALID_HANDLE_VALUE;
  if (wide) handle = CreateFileW(wide, access, sharing, NULL, creation, 0, NULL);
  free(wide);
  return handle == INVALID_HANDLE_VALUE ? NULL : handle;
}

static uint64_t halves(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

/* The handle's own answer is current, and is for the file that a link leads to. */
bool read_file_status(const char *path, struct file_status *status) {
  wchar_t *wide = wide_path(path);
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE handle = INVALID_HANDLE_VALUE;
  if (wide)
    handle = CreateFileW(wide, 0, sharing, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  free(wide);
  if (handle == INVALID_HANDLE_VALUE) return false;
  BY_HANDLE_FILE_INFORMATION own;
  bool is_read = GetFileInformationByHandle(handle, &own);
  CloseHandle(handle);
  if (!is_read) return false;
  uint64_t ticks = halves(own.ftLastWriteTime.dwHighDateTime, own.ftLastWriteTime.dwLowDateTime);
  uint64_t size = halves(own.nFileSizeHigh, own.nFileSizeLow);
  *status = (struct file_status){0, size, (ticks - TICKS_UNTIL_1970) * 100};
  return true;
}

char *absolute_path(const char *path) {
  wchar_t *wide = wide_path(path);
  char *absolute = wide ? narrow_path(wide) : NULL;
  free(wide);
  return absolute;
}

bool map_file(const char *path, struct bytes *file) {
  *file = (struct bytes){0};
  HANDLE handle = open_file(path, GENERIC_READ, OPEN_EXISTING);
  if (!handle) return read_file_status(path, &(struct file_status){0});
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

/* Windows keeps the content of any mapped file. */
bool map_and_hold_file(const char *path, struct bytes *file) { return map_file(path, file); }

void unmap_file(struct bytes file) {
  if (file.size) UnmapViewOfFile(file.start);
}

void expect_scattered_reads(struct bytes file, bool scattered) { (void)file, (void)scattered; }

unsigned char *map_memory(size_t size) {
  return VirtualAlloc(NULL, size, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
}

void unmap_memory(unsigned char *start, size_t size) {
  (void)size;
  VirtualFree(start, 0, MEM_RELEASE);
}

void write_error(const char *text) {
  fputs(text, stderr);
  fflush(stderr);
}

/* A new folder has the permissions of the user's own. */
char *make_cache_folder(void) {
  const wchar_t *local = _wgetenv(L"LOCALAPPDATA");
  char *folder = local && *local ? narrow_path(local) : NULL;
  if (folder) append(&folder, "/" CACHE_NAME);
  wchar_t *wide = folder ? wide_path(folder) : NULL;
  if (wide) CreateDirectoryW(wide, NULL);
  free(wide);
  return folder;
}

/* A mutex whose owner has ended goes to the next process that asks. */
intptr_t try_to_lock(const char *folder) {
  char name[64];
  snprintf(name, sizeof name, CACHE_NAME "-%llx", hash_text(HASH_START, folder));
  HANDLE mutex = CreateMutexA(NULL, FALSE, name);
  DWORD outcome = mutex ? WaitForSingleObject(mutex, 0) : WAIT_FAILED;
  if (outcome == WAIT_OBJECT_0 || outcome == WAIT_ABANDONED) return (intptr_t)mutex;
  if (mutex) CloseHandle(mutex);
  return outcome == WAIT_TIMEOUT ? LOCKED_BY_ANOTHER : NO_LOCK;
}

void unlock(intptr_t lock) {
  ReleaseMutex((HANDLE)lock);
  CloseHandle((HANDLE)lock);
}

void sleep_milliseconds(unsigned count) { Sleep(count); }

void mark_as_used(const char *path) {
  HANDLE handle = open_file(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING);
  if (!handle) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(handle, NULL, NULL, &now);
  CloseHandle(handle);
}

void remove_file(const char *path) {
  wchar_t *wide = wide_path(path);
  if (wide) DeleteFileW(wide);
  free(wide);
}

/* No other process can open a draft for writing. */
void remove_unless_in_use(const char *path) {
  HANDLE handle = open_file(path, GENERIC_WRITE, OPEN_EXISTING);
  if (!handle) return;
  CloseHandle(handle);
  remove_file(path);
}

bool visit_folder(const char *folder, bool (*visit)(const char *, void *), void *context) {
  char *pattern = new_text("%s/*", folder);
  wchar_t *wide = pattern ? wide_path(pattern) : NULL;
  WIN32_FIND_DATAW item;
  HANDLE listing = wide ? FindFirstFileW(wide, &item) : INVALID_HANDLE_VALUE;
  free(pattern);
  free(wide);
  if (listing == INVALID_HANDLE_VALUE) return false;
  bool is_over;
  do {
    char *name = narrow_path(item.cFileName);
    is_over = name && visit(name, context);
    free(name);
  } while (!is_over && FindNextFileW(listing, &item));
  FindClose(listing);
  return is_over;
}

uint64_t free_bytes(const char *folder) {
  wchar_t *wide = wide_path(folder);
  ULARGE_INTEGER bytes;
  bool is_known = wide && GetDiskFreeSpaceExW(wide, &bytes, NULL, NULL);
  free(wide);
  return is_known ? bytes.QuadPart : 0;
}

bool start_draft(const char *final_path, struct draft *draft) {
  draft->path = new_text("%s.%lu-%lu", final_path, GetCurrentThreadId(), GetTickCount());
  draft->handle = draft->path ? (intptr_t)open_file(draft->path, GENERIC_WRITE, CREATE_NEW) : 0;
  if (!draft->handle) free(draft->path);
  return draft->handle;
}

bool add_to_draft(struct draft *draft, struct bytes bytes) {
  for (DWORD written; bytes.size; bytes.start += written, bytes.size -= written) {
    DWORD size = bytes.size < MOST_WRITTEN_BYTES ? (DWORD)bytes.size : MOST_WRITTEN_BYTES;
    if (!WriteFile((HANDLE)draft->handle, bytes.start, size, &written, NULL) || !written)
      return false;
  }
  return true;
}

void end_draft(struct draft *draft, const char *final_path, bool is_whole) {
  is_whole = is_whole && FlushFileBuffers((HANDLE)draft->handle);
  CloseHandle((HANDLE)draft->handle);
  wchar_t *from = wide_path(draft->path), *to = wide_path(final_path);
  if (!is_whole || !from || !to || !MoveFileW(from, to)) remove_file(draft->path);
  free(from);
  free(to);
  free(draft->path);
}
