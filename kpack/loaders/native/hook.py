"""The PyInstaller hook of a host, which brings its packs and databases into a frozen program.

PyInstaller runs only one hook for each module, so a hook for the project's package would displace
the project's own, or the one that PyInstaller has for it. The hook therefore belongs to a new
top-level package, which nothing imports. A second, rarely used kind of hook makes PyInstaller look
at that package when it meets one of the project's.
"""

from collections.abc import Collection, Iterable

from kpack.wheels.entry_points import EntryPoint
from kpack.wheels.names import escaped, installed_path

_PREFIX = "_kpack_hooks_"
_MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
# Either kind will do. The second is for a package that has the first already.
_TRIGGER_KINDS = ("pre_find_module_path", "pre_safe_import_module")

_HEADER = "# Written by kpack, for PyInstaller. SPDX-License-Identifier: MIT-0\n"
_PACKAGE = """\
import os

# A program that imports one of these gets the GPU code.
PACKAGES = {packages!a}
# The project's own entry point of this name, if it has one.
OWN_HOOK_DIRS = {own!a}


def hook_dirs():
    folders = []
    if OWN_HOOK_DIRS:
        module, _, path = OWN_HOOK_DIRS.partition("[")[0].partition(":")
        try:
            found = __import__(module.strip(), fromlist=["_"])
            for name in path.strip().split("."):
                found = getattr(found, name)
            folders += found()
        except Exception as error:
            __import__("warnings").warn("%s failed: %r" % (OWN_HOOK_DIRS, error))
    return folders + [os.path.dirname(__file__)]
"""
_COLLECTOR = """\
import glob
import os
import sys

from {name} import PACKAGES

# Folders below site-packages, each with a pattern for its files.
GPU_CODE = {collected!a}


def hook(api):
    graph = api.module_graph
    for package in filter(None, map(graph.find_node, PACKAGES)):
        graph.add_edge(package, api.module)
    # Like the loader, look beside the host first. Device wheels may be installed elsewhere.
    files = {{}}
    for site in [os.path.dirname(os.path.dirname(api.__file__))] + sys.path:
        for folder, pattern in GPU_CODE:
            start = glob.escape(os.path.join(site, folder))
            for path in filter(os.path.isfile, glob.glob(start + "/" + pattern, recursive=True)):
                files.setdefault(os.path.relpath(path, site or "."), os.path.abspath(path))
    api.add_datas([(files[name], os.path.dirname(name)) for name in sorted(files)])
"""
_TRIGGER = """\
import importlib
import pkgutil


def {kind}(api):
    # Projects that share a namespace package each have this file, and only one of them is run.
    for _, name, _ in pkgutil.iter_modules():
        if name.startswith({prefix!a}):
            if api.module_name in importlib.import_module(name).PACKAGES:
                api.module_graph.import_hook(name)
"""


def hook_package(project: str) -> str:
    return _PREFIX + escaped(project)


def collector_name(project: str) -> str:
    """Return the member name of the hook's part that lists the GPU code."""
    return f"{hook_package(project)}/hook-{hook_package(project)}.py"


def hook_entry_point(project: str) -> EntryPoint:
    return EntryPoint("pyinstaller40", "hook-dirs", f"{hook_package(project)}:hook_dirs")


def hook_files(
    project: str,
    members: Collection[str],
    linked: Collection[str],
    collected: list[tuple[str, str]],
    own_hook_dirs: str,
) -> dict[str, bytes]:
    """Return the hook's files, by member name.

    Args:
        members: The host's other files.
        linked: Those that use kpack's loader.
        collected: The folders of GPU code, below site-packages, each with a pattern for its files.
        own_hook_dirs: The entry point that the hook's displaces, or "".
    """
    name = hook_package(project)
    packages = _top_level_names([*linked, *(m for m in members if m.endswith(_MODULE_SUFFIXES))])
    texts = {
        "__init__.py": _PACKAGE.format(packages=packages, own=own_hook_dirs),
        f"hook-{name}.py": _COLLECTOR.format(name=name, collected=collected),
    }
    own = {"/".join(member.split("/")[-2:]) for member in members if "/hook-" in member}
    for package in packages:
        kind = _TRIGGER_KINDS[f"{_TRIGGER_KINDS[0]}/hook-{package}.py" in own]
        texts[f"{kind}/hook-{package}.py"] = _TRIGGER.format(kind=kind, prefix=_PREFIX)
    return {f"{name}/{file}": (_HEADER + text).encode() for file, text in texts.items()}


def _top_level_names(members: Iterable[str]) -> list[str]:
    """List the packages and modules that hold `members`."""
    names = set()
    for path in filter(None, map(installed_path, members)):
        first, is_folder, _ = path.partition("/")
        names.add(first if is_folder else first.partition(".")[0])
    return sorted(name for name in names if name.isidentifier() and name != "__pycache__")
