/* Opens libraries as an awkward program might, and says what that cost.
   Usage: opener plain|small-stack|broken-pipe LIBRARY...
   On Windows, there is only `plain`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef _WIN32
#include <windows.h>
#include <psapi.h>
#define OPEN(path) LoadLibraryA(path)

static long private_kilobytes(void) {
  PROCESS_MEMORY_COUNTERS counters;
  if (!GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters)) abort();
  return (long)(counters.PagefileUsage / 1024);
}
#else
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
#define OPEN(path) dlopen(path, RTLD_NOW)

static long private_kilobytes(void) {
  long kilobytes = 0;
  FILE *status = fopen("/proc/self/status", "r");
  for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, "RssAnon: %ld", &kilobytes);
  return kilobytes;
}
#endif

static double loader_seconds;

#ifdef TIMING
#define QUOTED(name) #name
#define NAME_OF(macro) QUOTED(macro)

/* Takes the calls to the loader in $TIMED_LOADER, to tell its time from the dynamic linker's. */
void *ENTRY_POINT(const void *wrapper) {
  static void *(*real)(const void *);
  if (!real) real = dlsym(OPEN(getenv("TIMED_LOADER")), NAME_OF(ENTRY_POINT));
  clock_t start = clock();
  void *result = real(wrapper);
  loader_seconds += (double)(clock() - start) / CLOCKS_PER_SEC;
  return result;
}
#endif

static void *open_all(void *paths) {
  for (char **path = paths; *path; path++)
    if (!OPEN(*path)) exit(printf("cannot load %s\n", *path) > 0);
  return NULL;
}

#ifndef _WIN32
static void open_on_a_small_stack(char **paths) {
  pthread_attr_t attributes;
  pthread_t thread;
  if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, 32 << 10) ||
      pthread_create(&thread, &attributes, open_all, paths) || pthread_join(thread, NULL))
    abort();
}

/* Afterwards, the program's own writes must still raise the signal. */
static void open_with_a_broken_pipe(char **paths) {
  int ends[2];
  if (pipe(ends) || close(ends[0]) || dup2(ends[1], STDERR_FILENO) < 0) abort();
  signal(SIGPIPE, SIG_DFL);
  open_all(paths);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  if (sigismember(&blocked, SIGPIPE) || signal(SIGPIPE, SIG_DFL) != SIG_DFL) abort();
}
#endif

int main(int count, char **arguments) {
  clock_t start = clock();
  if (count < 3) return 2;
  if (!strcmp(arguments[1], "plain")) open_all(arguments + 2);
#ifndef _WIN32
  else if (!strcmp(arguments[1], "small-stack")) open_on_a_small_stack(arguments + 2);
  else if (!strcmp(arguments[1], "broken-pipe")) open_with_a_broken_pipe(arguments + 2);
#endif
  else return 2;
  double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
  printf("\ncost %f %f %ld\n", seconds, loader_seconds, private_kilobytes());
  fflush(stdout);
  _Exit(0);
}
