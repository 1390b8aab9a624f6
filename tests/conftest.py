import pytest
from hypothesis import HealthCheck, settings

from tilec.kernels.cluster.reduce import Reduce

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck), max_examples=40
)
settings.load_profile("seeded")

# They compile few kernels and little C, and between them cover each stage of the compiler.
QUICK_FILES = {
    "test_bad_models.py",
    "test_carry.py",
    "test_check.py",
    "test_engines.py",
    "test_formats.py",
    "test_geometry.py",
    "test_notices.py",
    "test_plan_file.py",
    "test_planner_rules.py",
    "test_show.py",
    "test_validator.py",
}
SIMULATED_PLATFORMS = ("gvsoc", "pmsis")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: run by `make quick`")
    config.addinivalue_line("markers", "simulated: needs GVSoC; run by `make simulated`")


def pytest_itemcollected(item):
    platform = item.callspec.params.get("platform") if hasattr(item, "callspec") else None
    if platform in SIMULATED_PLATFORMS or "simulat" in item.originalname:
        item.add_marker("simulated")
    elif item.path.name in QUICK_FILES:
        item.add_marker("quick")


@pytest.fixture
def _tuned_kernels(monkeypatch):
    """The plain reduction is often faster on a test's tiny layers, and would leave the tuned kernels untried."""
    monkeypatch.setattr(Reduce, "start_cycles", lambda _: 1e8)
