"""Reading the packages of an environment."""

import os
import sys

import pytest

from kpack.errors import KpackError
from kpack.scan.disk import locate
from kpack.wheels.installed import installed_packages
from tests.support import run

NAMES = [f"demo/file{number}.dat" for number in range(6)]


def install(prefix, names=NAMES):
    """Put a package with these files into `prefix`, and return its .dist-info folder."""
    site = prefix / "lib/python3.11/site-packages"
    dist_info = site / "demo-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (site / "demo").mkdir()
    for name in names:
        (site / name).write_bytes(b"x")
    (dist_info / "METADATA").write_text("Name: demo\nVersion: 1.0\n")
    (dist_info / "RECORD").write_bytes("".join(f"{name},,1\r\n" for name in names).encode())
    return dist_info


def package_in(prefix):
    (package,) = installed_packages(prefix)
    return package


def files(package):
    return [n for n, path in locate(package, package.rows_by_path).items() if os.path.isfile(path)]


def test_a_sound_package_has_no_problem(tmp_path):
    install(tmp_path)
    package = package_in(tmp_path)
    assert (package.problem, package.record_problem) == (None, None)
    assert files(package) == NAMES


@pytest.mark.parametrize(
    "damaged",
    [
        {1: '"{},,1'},
        {1: '{},",1'},
        {1: '"{},,1', 3: '{}",,1'},
        {1: '{},",1', 3: '{},",1'},
        {1: '"{}"x,,1'},
        {1: "{},x,,1"},
        {1: "{}"},
        {1: ",,1"},
        {1: "x" * 200_000 + ",,1"},
    ],
)
def test_a_damaged_record_is_noticed(tmp_path, damaged):
    lines = [damaged.get(number, "{},,1").format(name) for number, name in enumerate(NAMES)]
    (install(tmp_path) / "RECORD").write_text("\n".join(lines))
    package = package_in(tmp_path)
    assert package.record_problem.startswith("RECORD is damaged: ") and package.rows == ()


def test_quoted_names_and_blank_lines_are_no_damage(tmp_path):
    names = ["demo/a,b", 'demo/c"d']
    record = b'\xef\xbb\xbf"demo/a,b",,1\n\n"demo/c""d",,1'
    (install(tmp_path, names) / "RECORD").write_bytes(record)
    package = package_in(tmp_path)
    assert package.record_problem is None and files(package) == names


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("kpack.json", b"{", "kpack.json is damaged"),
        ("kpack.json", b"", "kpack.json is damaged"),
        ("METADATA", b"\0Name: demo\n", "METADATA lacks a name or a version"),
    ],
)
def test_damaged_metadata_is_a_field(tmp_path, name, content, problem):
    (install(tmp_path) / name).write_bytes(content)
    package = package_in(tmp_path)
    assert (package.problem, package.manifest, files(package)) == (problem, None, NAMES)


def test_missing_metadata_is_a_field(tmp_path):
    dist_info = install(tmp_path)
    (dist_info / "METADATA").unlink()
    (dist_info / "RECORD").unlink()
    package = package_in(tmp_path)
    assert (package.problem, package.record_problem) == ("METADATA is missing", "RECORD is missing")


@pytest.mark.parametrize("moved_to", ["env/moved", "moved"])
def test_a_package_folder_may_be_a_link(tmp_path, moved_to):
    folder = install(tmp_path / "env").with_name("demo")
    folder.symlink_to(folder.rename(tmp_path / moved_to))
    package = package_in(tmp_path / "env")
    assert locate(package, NAMES) == {name: str(tmp_path / moved_to / name[5:]) for name in NAMES}


def test_a_row_cannot_name_a_file_outside_the_environment(tmp_path):
    (tmp_path / "env-secret").write_bytes(b"x")
    rows = f"../../../../env-secret,,\n{tmp_path}/env-secret,,\nnul\0,,\n"
    (install(tmp_path / "env") / "RECORD").write_text(rows)
    assert files(package_in(tmp_path / "env")) == []


def test_non_ascii_names_are_found_in_an_ascii_locale(tmp_path):
    install(tmp_path, ["demo/a＊b.dat"])
    script = (
        "import sys; from kpack.wheels.installed import installed_packages as read;"
        "(p,) = read(sys.argv[1]);"
        "print(ascii({n: open(p.location(n), 'rb').read() for n in p.rows_by_path}))"
    )
    ascii_locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = run(sys.executable, "-c", script, tmp_path, env=ascii_locale)
    assert printed == "{'demo/a\\uff0ab.dat': b'x'}\n"


def test_loops_of_links_are_no_files(tmp_path):
    site = install(tmp_path).parent
    (site / NAMES[0]).unlink()
    for loop in (site / NAMES[0], site / "loop.dist-info", site.with_name("dist-packages")):
        loop.symlink_to(loop)
    demo, looped = installed_packages(tmp_path)
    assert files(demo) == NAMES[1:] and looped.problem == "METADATA is missing"
    with pytest.raises(KpackError, match="not a Python environment"):
        installed_packages(site / NAMES[0])


def test_an_empty_path_is_refused(tmp_path, monkeypatch):
    install(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KpackError, match="a path is empty"):
        installed_packages("")
