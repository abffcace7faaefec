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

int fprintf(FILE *file, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = __stdio_common_vfprintf(0, file, format, NULL, arguments);
  va_end(arguments);
  return length;
}

/* A stack grows only a page at a time. So a function that needs more, %rax bytes, first calls this
   to touch each page in turn. It must keep every register. */
__asm__(".text\n"
        ".globl ___chkstk_ms\n"
        "___chkstk_ms:\n"
        "  push %rcx\n"
        "  push %rdx\n"
        "  lea 24(%rsp), %rcx\n" /* the caller's stack pointer */
        "  mov %rcx, %rdx\n"
        "  sub %rax, %rdx\n" /* where it will be */
        "1:sub $4096, %rcx\n"
        "  cmp %rdx, %rcx\n"
        "  cmovb %rdx, %rcx\n"
        "  testb $0, (%rcx)\n"
        "  cmp %rdx, %rcx\n"
        "  ja 1b\n"
        "  pop %rdx\n"
        "  pop %rcx\n"
        "  ret\n");
