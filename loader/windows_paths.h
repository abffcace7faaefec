/* Between the loader's paths and those of Windows. The caller frees each result. */
#pragma once

#include <stdlib.h>
#include <windows.h>

#include "loader.h"

enum { LONGEST_PATH = 32768 };

static inline wchar_t *new_wide_path(void) { return malloc(LONGEST_PATH * sizeof(wchar_t)); }

HMODULE module_at(const void *address);
char *narrow_path(const wchar_t *wide);
wchar_t *wide_path(const char *path);
/* NULL if that fails. */
HANDLE open_file(const char *path, DWORD access, DWORD creation);
