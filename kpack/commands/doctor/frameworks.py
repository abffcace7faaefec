"""Report an install without ROCm code, as when a build for CUDA or the CPU has replaced it."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from kpack.commands.doctor.advice import label
from kpack.commands.doctor.subjects import Subject
from kpack.validate.report import Report

# Packages that a ROCm build of PyTorch brings, and that stay when another build replaces it.
_BELOW_PYTORCH = re.compile(r"(?:rocm|amd)-.*|.*triton.*")


def check_for_rocm_code(subjects: Sequence[Subject], place: str, report: Report) -> None:
    """Report `place` if it has no ROCm code, or only code that is of no use without PyTorch's."""
    with_code = [
        subject for subject in subjects if subject.has_gpu_code and not subject.is_device_wheel
    ]
    for subject in subjects:
        package = subject.package
        if package and package.project == "torch" and package.rows and not subject.has_gpu_code:
            fact = "it has no ROCm code, so it is a build for CUDA or the CPU"
            if all(map(_goes_with_pytorch, with_code)):
                remedy = "install a ROCm build, from PyTorch's index or AMD's"
                report.add("no-rocm", label(package), f"{fact}; {remedy}")
                return
            report.warn("no-gpu-code", f"{label(package)}: {fact}")
    if not with_code and not report.findings:
        report.add("no-rocm", place, "it has no ROCm code: no HIP library, and no kernel database")


def _goes_with_pytorch(subject: Subject) -> bool:
    if subject.package is None:
        return False
    requirements = subject.package.metadata.requirements()
    needed = {canonicalize_name(required.name) for extra, required in requirements if not extra}
    return "torch" in needed or bool(_BELOW_PYTORCH.fullmatch(subject.package.project))
