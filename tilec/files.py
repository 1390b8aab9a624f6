"""Reading users' files with clear errors, and writing them whole or not at all."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TypeVar
from uuid import uuid4

import numpy as np
from pydantic import BaseModel, ValidationError

from tilec.ir.dtypes import Array
from tilec.ir.errors import TilecError

Record = TypeVar("Record", bound=BaseModel)
MAX_TEXT_BYTES = 64 << 20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise TilecError(f"{path} is past the limit of {MAX_TEXT_BYTES:,} bytes for a text file; check the path")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise TilecError(f"{path} cannot be read: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise TilecError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def parse_record(kind: type[Record], table: Any, file: str, newest_format: int) -> Record:
    version = table.get("format") if isinstance(table, dict) else None
    if isinstance(version, int) and version > newest_format:
        raise TilecError(f"{file} has format {version}, and this tilec reads up to {newest_format}; upgrade tilec")
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        advice = {
            "missing": "is missing; add it",
            "extra_forbidden": "is not a known key; check its spelling",
            "string_pattern_mismatch": "is wrong: use up to 64 letters, digits, spaces and . + - _",
        }
        problems = [
            f"{'.'.join(map(str, found['loc'])) or 'the file'} {advice.get(found['type'], 'is wrong: ' + found['msg'])}"
            for found in error.errors()[:10]
        ]
        raise TilecError("\n".join(f"{file}: {problem}" for problem in problems)) from None


def read_arrays(path: Path) -> dict[str, Array] | Array:
    """The arrays of an .npz by name, or the one array of an .npy."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise TilecError(f"{path} cannot be read: {error.strerror or error}; check the path") from None
    except (ValueError, EOFError, MemoryError, NotImplementedError, TokenError, zipfile.BadZipFile, zlib.error):
        raise TilecError(
            f"{path} is damaged, holds pickled objects or is no .npz or .npy file; save numeric arrays with numpy.savez"
        ) from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # numpy.savez would take a tensor named `file` for its own argument.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    final = path.resolve()
    draft = final.parent / f".{final.name[:64]}.{uuid4().hex}"
    try:
        if path.exists() and not path.is_file() and not path.is_dir():  # Such as /dev/stdout, which must stay.
            with path.open("wb") as file:
                yield file
            return
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
            os.replace(draft, final)  # noqa: PTH105
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TilecError(f"{path} cannot be written: {error.strerror}; choose another place") from None
