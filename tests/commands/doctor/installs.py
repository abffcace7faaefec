"""Environments for the tests of `doctor`, and ways to damage them."""

import csv
import io
import json
import os
import sys
import zipfile
from pathlib import Path

import kpack
from fixtures.wheels import record
from tests.support import brought, paths, run

FORMS = ("fat", "thinned", "split")


def unpack(prefix, *wheels):
    """Install `wheels` by unpacking them, which is far quicker. Returns site-packages."""
    site = prefix / "lib/python3.11/site-packages"
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    return site


def wheels_for(fat, form, gpu, out, **options):
    """What the owner of `gpu` installs, to get `fat` in that form."""
    if form == "fat":
        return [fat]
    if form == "thinned":
        (thinned,) = paths(kpack.thin(fat, out, gpus=gpu, **options), "thinned")
        return [thinned]
    return brought(kpack.split(fat, out, **options), f"device-{gpu}")


def examine(site, gpus="gfx1100", **options):
    return kpack.doctor(site.parents[2], gpus=gpus, **options)


def kinds(verdict):
    return {finding.kind for finding in verdict.findings}


def warned(verdict, kind):
    """The warnings of one kind, as one text."""
    return "\n".join(notice.message for notice in verdict.notices if notice.kind == kind)


def found(verdict, kind):
    """The findings of one kind, as one text."""
    return "\n".join(str(finding) for finding in verdict.findings if finding.kind == kind)


def mend_record(site, name):
    """Make each RECORD that lists the file `name` agree with the disk."""
    for path in site.glob("*.dist-info/RECORD"):
        rows = []
        for row in csv.reader(io.StringIO(path.read_text("utf-8"))):
            if row[0] != name:
                rows.append(row)
            elif (site / name).is_file():
                line = record({name: (site / name).read_bytes()}, "").decode().splitlines()[0]
                rows += csv.reader([line])
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        path.write_bytes(text.getvalue().encode())


def follow_advice(environment, message, links, **variables):
    """Run the commands that `message` ends with, as printed. Only `links` has packages."""
    settings = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(links),
        "UV_NO_CONFIG": "1",
        "UV_OFFLINE": "1",
        "UV_FIND_LINKS": str(links),
        "UV_CACHE_DIR": str(environment.cache),
        "HOME": os.environ["HOME"],
    }
    command = message.rpartition("run: ")[2]
    assert str(environment.prefix) in command  # It is not the active one.
    run("sh", "-c", command, env=settings | variables)


def name_index(site, url):
    """Make the installed host name `url` as its publisher's index, even if `split` refuses it."""
    (path,) = site.glob("demo-*.dist-info/kpack.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"index_url": url}))
    mend_record(site, path.relative_to(site).as_posix())
