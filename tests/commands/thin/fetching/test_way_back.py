"""`doctor`'s command for a package that was thinned from a server installs the fat wheel."""

import pytest

from tests.bundles import files_of
from tests.commands.doctor.installs import examine, follow_advice
from tests.commands.thin.fetching.support import NAME, fetch
from tests.support import Environment

LIBRARY = "torch/lib/libtorch_hip.so"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_fat_wheel_comes_from_its_index(server, fat, tmp_path, out, installer):
    fetch(server, out, index_url=server.index.replace("://", "://me:s3cret@"))
    environment = Environment(tmp_path / "env", installer).install(out / NAME)
    (finding,) = examine(environment.site, "gfx90a").findings
    assert server.index in finding.message
    assert "s3cret" not in finding.message and "cache clean" not in finding.message
    online = {"PIP_NO_INDEX": "0", "UV_OFFLINE": "0", "UV_DEFAULT_INDEX": f"{server.index}-none"}
    follow_advice(environment, finding.message, environment.prefix, **online)
    assert (environment.site / LIBRARY).read_bytes() == files_of(fat)[LIBRARY]
