"""A registry file, a pretend sysfs tree and stand-in programs."""

MORE = """\
[targets.gfx1300]
sub-family = "gfx13_0"
generic = "gfx13-generic"
features = ["xnack"]

[generics.gfx13-generic]
[sub-families.gfx13_0]
family = "gfx13"
aliases = ["gfx130X"]
[families.gfx13]

[components.mine]
supported = ["gfx1300:xnack+", "gfx90a"]
[components.aotriton]
supported = ["gfx1300"]
"""


VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def version_of(gpu):
    """A target as the driver writes it."""
    return int(gpu[3:-2]) * 10000 + int(gpu[-2], 16) * 100 + int(gpu[-1], 16)


def unique_id(position):
    """The driver's number for a pretend GPU. All start alike, and are too large for an int64."""
    return 0xAB00_0000_0000_00EF + (position + 1 << 52)


def write_sysfs(folder, *nodes):
    """Write a sysfs tree into `folder`, and return `folder`.

    Each node is a target such as "gfx90a", a `gfx_target_version` (0 is a processor), a dict of
    properties, or None for a node that cannot be read.
    """
    for number, node in enumerate(nodes):
        path = folder / f"class/kfd/kfd/topology/nodes/{number}"
        path.mkdir(parents=True)
        if node is None:
            continue
        if isinstance(node, str):
            node = version_of(node)
        if isinstance(node, int):
            node = {"gfx_target_version": node}
        properties = {"simd_count": 8, **node, "vendor_id": 1}
        (path / "properties").write_text("".join(f"{k} {v}\n" for k, v in properties.items()))
    return folder


def pretend_machine(monkeypatch, folder, *gpus):
    """Make detection see one processor and `gpus`, with none of them hidden."""
    monkeypatch.setattr("kpack.gpus.detection.SYSFS", write_sysfs(folder, 0, *gpus))
    for name in VISIBILITY:
        monkeypatch.delenv(name, raising=False)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
