"""Launch every kernel of a library in AMD's real HIP runtime, on GPUs that do not exist.

No kernel executes. The result says which code objects the runtime loaded: see docs/runtime.md.
"""

from checks.pretend_gpu.probe import launch, launch_each
from checks.pretend_gpu.results import GpuResult, LibraryResult

__all__ = ["GpuResult", "LibraryResult", "launch", "launch_each"]
