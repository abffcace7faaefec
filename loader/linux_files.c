/* Files and memory on Linux. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

#include "loader.h"

/* An old C library does not export `stat`, and a part of it would be linked in. */
static bool read_status(int folder, const char *path, int flags, struct stat *status) {
  return !syscall(SYS_newfstatat, folder, path, status, flags);
}

/* A lock lasts as long as the mapping. Where a file system has no locks, the file is not held. */
static bool map_with_lock(const char *path, struct bytes *file, int lock) {
  *file = (struct bytes){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return !access(path, F_OK);
  if (lock) flock(descriptor, lock | LOCK_NB);
  struct stat status;
  if (read_status(descriptor, "", AT_EMPTY_PATH, &status)) {
    void *start = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start != MAP_FAILED) *file = (struct bytes){start, (size_t)status.st_size};
  }
  close(descriptor);
  return true;
}

bool map_file(const char *path, struct bytes *file) { return map_with_lock(path, file, 0); }

bool map_and_hold_file(const char *path, struct bytes *file) {
  return map_with_lock(path, file, LOCK_SH);
}

void unmap_file(struct bytes file) {
  if (file.size) munmap((void *)file.start, file.size);
}

void expect_scattered_reads(struct bytes file, bool scattered) {
  madvise((void *)file.start, file.size, scattered ? MADV_RANDOM : MADV_NORMAL);
}

unsigned char *map_memory(size_t size) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

void unmap_memory(unsigned char *start, size_t size) { munmap(start, size); }

/* A write to a broken pipe, or past the limit on a file's size, raises a signal that would end the
   program. So that is blocked in this thread, and taken back unless it was waiting already. */
static bool write_all(int descriptor, struct bytes bytes) {
  sigset_t fatal, mask, waiting;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &fatal, &mask);
  sigpending(&waiting);
  while (bytes.size) {
    ssize_t written = write(descriptor, bytes.start, bytes.size);
    if (written > 0) bytes = (struct bytes){bytes.start + written, bytes.size - (size_t)written};
    else if (!written || errno != EINTR) break;
  }
  int raised = !bytes.size ? 0 : errno == EPIPE ? SIGPIPE : errno == EFBIG ? SIGXFSZ : 0;
  if (raised && !sigismember(&waiting, raised)) {
    sigemptyset(&fatal);
    sigaddset(&fatal, raised);
    sigtimedwait(&fatal, NULL, &(struct timespec){0});
  }
  sigprocmask(SIG_SETMASK, &mask, NULL);
  return !bytes.size;
}

void write_error(const char *text) {
  write_all(STDERR_FILENO, (struct bytes){(const void *)text, strlen(text)});
}

bool read_file_status(const char *path, struct file_status *status) {
  struct stat own;
  if (!read_status(AT_FDCWD, path, 0, &own)) return false;
  uint64_t changed_at = own.st_mtim.tv_sec * 1000000000ull + own.st_mtim.tv_nsec;
  *status = (struct file_status){own.st_ino, (uint64_t)own.st_size, changed_at};
  return true;
}

char *absolute_path(const char *path) {
  char *absolute = malloc(PATH_MAX);
  if (!absolute || realpath(path, absolute)) return absolute;
  free(absolute);
  return NULL;
}

bool visit_folder(const char *folder, bool (*visit)(const char *, void *), void *context) {
  DIR *listing = opendir(folder);
  if (!listing) return false;
  bool is_over = false;
  for (struct dirent *item; !is_over && (item = readdir(listing));)
    is_over = visit(item->d_name, context);
  closedir(listing);
  return is_over;
}

static bool is_own(const char *folder, mode_t forbidden) {
  struct stat status;
  return read_status(AT_FDCWD, folder, 0, &status) && status.st_uid == geteuid() &&
         !(status.st_mode & forbidden);
}

/* Under sudo, HOME may be another user's. Nothing is made there. */
static void make_inside(char **folder, const char *name) {
  bool may_make = *folder && is_own(*folder, 0);
  if (*folder) append(folder, "/%s", name);
  if (*folder && may_make) mkdir(*folder, 0700);
}

char *make_cache_folder(void) {
  const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  char *folder = NULL;
  if (getuid() != geteuid() || getgid() != getegid()) return NULL;
  if (cache && *cache == '/') {
    mkdir(cache, 0700);
    folder = new_text("%s", cache);
  } else if (home && *home == '/') {
    folder = new_text("%s", home);
    make_inside(&folder, ".cache");
  }
  make_inside(&folder, CACHE_NAME);
  if (folder && is_own(folder, S_IWGRP | S_IWOTH)) return folder;
  free(folder);
  return NULL;
}

char *make_temporary_folder(void) {
  const char *given = getenv("TMPDIR");
  char *folder = new_text("%s/" CACHE_NAME "-%u", given && *given == '/' ? given : "/tmp", geteuid());
  if (folder) mkdir(folder, 0700);
  /* Another user may have made it first, or a link in its place. */
  struct stat status;
  if (folder && read_status(AT_FDCWD, folder, AT_SYMLINK_NOFOLLOW, &status) &&
      S_ISDIR(status.st_mode) && is_own(folder, S_IWGRP | S_IWOTH))
    return folder;
  free(folder);
  return NULL;
}

intptr_t try_to_lock(const char *folder) {
  int descriptor = open(folder, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return NO_LOCK;
  if (!flock(descriptor, LOCK_EX | LOCK_NB)) return descriptor;
  bool is_taken = errno == EWOULDBLOCK;
  close(descriptor);
  return is_taken ? LOCKED_BY_ANOTHER : NO_LOCK;
}

/* Closing alone would leave the lock to a child that another thread has forked. */
void unlock(intptr_t lock) {
  flock((int)lock, LOCK_UN);
  close((int)lock);
}

void sleep_milliseconds(unsigned count) { usleep(count * 1000); }

void mark_as_used(const char *path) { utime(path, NULL); }

void remove_file(const char *path) { unlink(path); }

/* On NFS, removing a file would crash another machine that has it mapped. */
void remove_unless_in_use(const char *path) {
  int descriptor = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return;
  if (!flock(descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK) unlink(path);
  close(descriptor);
}

uint64_t free_bytes(const char *folder) {
  struct statfs disk;
  return statfs(folder, &disk) ? 0 : (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize;
}

bool start_draft(const char *final_path, struct draft *draft) {
  draft->path = new_text("%s.XXXXXX", final_path);
  draft->handle = draft->path ? mkstemp(draft->path) : -1;
  if (draft->handle < 0) return free(draft->path), false;
  fcntl((int)draft->handle, F_SETFD, FD_CLOEXEC);
  flock((int)draft->handle, LOCK_SH | LOCK_NB);
  return true;
}

bool add_to_draft(struct draft *draft, struct bytes bytes) {
  return write_all((int)draft->handle, bytes);
}

void end_draft(struct draft *draft, const char *final_path, bool is_whole) {
  is_whole = is_whole && !fsync((int)draft->handle);
  is_whole = !close((int)draft->handle) && is_whole;
  /* On NFS, replacing a file would crash another machine that has it mapped. A link never replaces,
     but not every file system has links. */
  if (is_whole && link(draft->path, final_path) && errno != EEXIST) rename(draft->path, final_path);
  unlink(draft->path);
  free(draft->path);
}
