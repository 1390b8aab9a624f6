from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck), max_examples=40
)
settings.load_profile("seeded")

# They compile few kernels and little C, and between them cover each stage of the compiler.
QUICK_FILES = {"test_engines.py", "test_geometry.py", "test_validator.py"}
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
