"""Reading users' files with clear errors, and writing them whole or not at all."""

import os
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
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
_DRAFT_PREFIX = ".tilec-draft-"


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
    try:
        if path.exists() and not path.is_file() and not path.is_dir():  # Such as /dev/stdout, which must stay.
            with path.open("wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        with draft_of(final) as draft:
            with draft.open("wb") as file:
                yield file
            draft.replace(final)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> TilecError:
    return TilecError(f"{path} cannot be written: {error.strerror}; choose another place")


@contextmanager
def draft_of(final: Path) -> Iterator[Path]:
    """Where to make the file or folder that is then renamed to `final`. What is left there is removed.

    It lies in a hidden folder that this process keeps locked, which tells it from that of a process that was killed.
    """
    final.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(final)
    while True:
        hidden = final.parent / f"{_DRAFT_PREFIX}{uuid4().hex}"
        hidden.mkdir()
        try:
            with _claiming(hidden, without_locks=True) as claimed:
                if claimed:  # If not, another process came before the lock, and took it for abandoned.
                    yield hidden / final.name
                    return
        finally:
            shutil.rmtree(hidden, ignore_errors=True)


def remove_abandoned_drafts(final: Path) -> None:
    """All of them in the folder of `final`."""
    released = re.compile(rf"\.{re.escape(final.name[:64])}\.[0-9a-f]{{32}}")  # The drafts of tilec 0.1.0 are files.
    with suppress(OSError):
        for name in os.listdir(final.parent):  # noqa: PTH208 (a Path for each entry is slow in a large folder)
            if name.startswith(_DRAFT_PREFIX):
                with _claiming(final.parent / name, without_locks=False) as claimed:
                    if claimed:
                        shutil.rmtree(final.parent / name, ignore_errors=True)
            elif released.fullmatch(name):
                (final.parent / name).unlink()


@contextmanager
def _claiming(folder: Path, *, without_locks: bool) -> Iterator[bool]:
    """Whether the folder is still there, and now locked. `without_locks` is the answer where nobody can lock it."""
    if sys.platform == "win32":
        yield without_locks
        return
    import fcntl

    with ExitStack() as held:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            claimed = folder.exists()
        except (BlockingIOError, FileNotFoundError):
            claimed = False
        except OSError:
            claimed = without_locks
        yield claimed
