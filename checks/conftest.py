import pytest

from tests.conftest import cli, out  # noqa: F401

# isort: split
from checks import public


@pytest.fixture(scope="session")
def amd_libraries(tmp_path_factory):
    """A folder with the Linux libraries of ROCm 7.14, as a public wheel ships them."""
    return public.extract(
        public.fetch(public.AMD_BUILT, "linux"), ".libs/", tmp_path_factory.mktemp("amd")
    )
