import pytest

from firmware_export.run import missing_tools


@pytest.fixture(params=["portable", "cortex-m4", "cortex-m55"])
def target(request, require_tools):
    """The targets with kernels for many operators, if their tools are there. See test_tuning.py for the others."""
    require_tools(*missing_tools("host" if request.param == "portable" else request.param))
    return request.param
