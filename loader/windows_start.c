/* The little that a compiler's own library would add to a DLL. That library is left out, because
   its licence would ask something of the wheels that carry the loader. */
#include <stdarg.h>
#include <stdio.h>

/* Windows' C library exports only the common core of the printf family. */
int vsnprintf(char *text, size_t size, const char *format, va_list arguments) {
  return __stdio_common_vsprintf(_CRT_INTERNAL_PRINTF_STANDARD_SNPRINTF_BEHAVIOR, text, size,
                                 format, NULL, arguments);
}

int snprintf(char *text, size_t size, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return length;
}
