"""The built-in targets, and the reading of target files."""

import tomllib
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

import tilec.kernels.accelerators  # noqa: F401
from tilec.files import parse_record, read_text
from tilec.ir.engine import Engine
from tilec.ir.errors import TilecError
from tilec.ir.target import TARGET_FORMAT, Target
from tilec.kernels.cluster import ClusterEngine
from tilec.kernels.engines import declared_engines


def builtin_names() -> list[str]:
    files = resources.files(__name__).iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def target_text(name: str | PathLike[str]) -> str:
    key = str(name).strip().lower()
    if key in builtin_names():
        return resources.files(__name__).joinpath(f"{key}.toml").read_text("utf-8")
    if not key.endswith(".toml") and not Path(name).is_file():
        raise TilecError(f"--target: {str(name)!r} is unknown; use {', '.join(builtin_names())} or a .toml file")
    return read_text(Path(name))


def load_target(name: str | PathLike[str] | Target) -> Target:
    if isinstance(name, Target):
        return name
    try:
        table = _with_small_keys(tomllib.loads(target_text(name)), str(name))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TilecError(f"{name} is not valid TOML: {error}; start from `tilec targets siracusa`") from None
    return parse_record(Target, table, str(name), TARGET_FORMAT)


def engines_of(target: Target) -> tuple[Engine, ...]:
    """The cluster comes last, as it takes what the others leave."""
    makers, tables = declared_engines(), target.engines.model_extra or {}
    for name in sorted(tables.keys() - makers.keys()):
        raise TilecError(
            f"the target {target.name}: engines.{name} is not a known engine; use {', '.join([*makers, 'cluster'])}"
        )
    return *(makers[name](table, target) for name, table in tables.items()), ClusterEngine(target)


def _with_small_keys(table: dict[str, Any], file: str) -> dict[str, Any]:
    """Users write `[L1]` as readily as `[l1]`."""
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise TilecError(f"{file}: {key.lower()!r} is there twice, in different letter case; keep one")
        lowered[key.lower()] = _with_small_keys(value, file) if isinstance(value, dict) else value
    return lowered
