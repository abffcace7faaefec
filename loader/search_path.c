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

typedef bool visitor(const char *folder, void *context);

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

static bool visit_sys_path(visitor *visit, void *context) {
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
    return false;
  void *error_type, *error_value, *traceback;
  PyErr_Fetch(&error_type, &error_value, &traceback);
  void *folders = PySys_GetObject("path");
  bool is_done = false;
  for (intptr_t i = 0; folders && !is_done && i < PyList_Size(folders); i++) {
    void *folder = PyUnicode_EncodeFSDefault(PyList_GetItem(folders, i));
    is_done = folder && visit(PyBytes_AsString(folder), context);
    Py_DecRef(folder);
  }
  /* This also drops the error from an item that is not text. */
  PyErr_Restore(error_type, error_value, traceback);
  return is_done;
}

static bool visit_variable(visitor *visit, void *context) {
  for (const char *list = getenv("PYTHONPATH"); list && *list;) {
    size_t length = strcspn(list, SEPARATOR);
    char *folder = new_text("%.*s", (int)length, list);
    bool is_done = folder && visit(folder, context);
    free(folder);
    if (is_done) return true;
    list += length + (list[length] != 0);
  }
  return false;
}

bool visit_search_path(visitor *visit, void *context) {
  return holds_pythons_lock() ? visit_sys_path(visit, context) : visit_variable(visit, context);
}
