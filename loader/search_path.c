/* Layered images, pex and Bazel install each wheel in a folder of its own, so packs may lie
   anywhere on Python's search path. The loader links to no Python, and works without one. */
#include <stdlib.h>
#include <string.h>

#include "loader.h"

#ifdef _WIN32
#define SEPARATOR ";"
#else
#define SEPARATOR ":"
#endif

/* Declares a pointer with the name and type of a function of Python's C API. */
#define PYTHON(result, name, ...) result (*name)(__VA_ARGS__) = find_python_function(#name)

/* Waiting for Python's lock here, inside the dynamic linker's, could deadlock. PyGILState_Check
   will not do: it always says yes once a second interpreter has existed. */
static bool holds_pythons_lock(void) {
  PYTHON(int, Py_IsInitialized, void);
  PYTHON(void *, PyGILState_GetThisThreadState, void);
  PYTHON(void *, PyThreadState_GetUnchecked, void);
  PYTHON(void *, _PyThreadState_UncheckedGet, void); /* its name before Python 3.13 */
  if (!PyThreadState_GetUnchecked) PyThreadState_GetUnchecked = _PyThreadState_UncheckedGet;
  if (!Py_IsInitialized || !PyGILState_GetThisThreadState || !PyThreadState_GetUnchecked)
    return false;
  void *running = Py_IsInitialized() ? PyThreadState_GetUnchecked() : NULL;
  return running && running == PyGILState_GetThisThreadState();
}

/* Each folder follows a FOLDER_START, which no real path has in it. */
#define FOLDER_START "\1"
static const char *remembered;

void remember_search_path(void) {
  if (!holds_pythons_lock()) return;
  PYTHON(void *, PySys_GetObject, const char *);
  PYTHON(intptr_t, PyList_Size, void *);
  PYTHON(void *, PyList_GetItem, void *, intptr_t);
  PYTHON(void *, PyUnicode_EncodeFSDefault, void *);
  PYTHON(const char *, PyBytes_AsString, void *);
  PYTHON(void, Py_DecRef, void *);
  PYTHON(void, PyErr_Fetch, void **, void **, void **);
  PYTHON(void, PyErr_Restore, void *, void *, void *);
  if (!PySys_GetObject || !PyList_Size || !PyList_GetItem || !PyUnicode_EncodeFSDefault ||
      !PyBytes_AsString || !Py_DecRef || !PyErr_Fetch || !PyErr_Restore)
    return;
  void *error_type, *error_value, *traceback;
  PyErr_Fetch(&error_type, &error_value, &traceback);
  void *folders = PySys_GetObject("path");
  char *list = NULL;
  for (intptr_t i = 0; folders && i < PyList_Size(folders); i++) {
    void *folder = PyUnicode_EncodeFSDefault(PyList_GetItem(folders, i));
    if (folder) append(&list, FOLDER_START "%s", PyBytes_AsString(folder));
    Py_DecRef(folder);
  }
  /* This also drops the error from an item that is not text. */
  PyErr_Restore(error_type, error_value, traceback);
  if (list) __atomic_store_n(&remembered, lasting_copy(list, strlen(list) + 1), __ATOMIC_RELEASE);
  free(list);
}

static bool visit_list(const char *list, const char *separator, folder_visitor *visit,
                       void *context) {
  while (list) {
    size_t length = strcspn(list, separator);
    char *folder = new_text("%.*s", (int)length, list);
    bool is_done = folder && visit(folder, context);
    free(folder);
    if (is_done) return true;
    list = list[length] ? list + length + 1 : NULL;
  }
  return false;
}

bool visit_search_path(folder_visitor *visit, void *context) {
  remember_search_path();
  const char *own = __atomic_load_n(&remembered, __ATOMIC_ACQUIRE), *list = getenv("PYTHONPATH");
  if (own) return visit_list(own + 1, FOLDER_START, visit, context);
  return list && *list && visit_list(list, SEPARATOR, visit, context);
}
