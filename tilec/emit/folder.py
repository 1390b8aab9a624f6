"""Writes an emitted folder without losing anything of the user's."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from tilec.files import read_text, remove_abandoned_drafts, replacing
from tilec.ir.errors import TilecError

MANIFEST = "tilec-files.json"  # The hash of each file as tilec wrote it.


def write_folder(folder: Path, files: Mapping[str, bytes], force: bool, library: str | None = None) -> None:
    """Each `library` has a manifest of its own, so that it shares the folder's runtime but leaves the rest alone."""
    if folder.exists() and not folder.is_dir():
        raise TilecError(f"{folder} is a file; give a folder to emit into")
    own = f"tilec-files.{library}.json" if library else MANIFEST
    written = _manifest(folder / own, force)
    others = [_manifest(path, force) for path in sorted(folder.glob("tilec-files*.json")) if path.name != own]
    digests = {name: _digest(content) for name, content in files.items()}
    present = {name: _digest_of(folder / name) for name in {*files, *written} if (folder / name).exists()}
    known = {entry for listed in (digests, written, *others) for entry in listed.items()}
    foreign = sorted(name for name in files if name in present and (name, present[name]) not in known)
    if foreign and not force:
        raise TilecError(
            f"{folder} holds {', '.join(foreign)}, which tilec did not write or which changed since; "
            "emit elsewhere, or overwrite with --force"
        )
    manifest = json.dumps(dict(sorted(digests.items())), indent=1).encode() + b"\n"
    for name in files:  # Also beside those that stay as they are.
        remove_abandoned_drafts(folder / name)
    with ExitStack() as drafts:  # No file is replaced until all are complete.
        for name, content in {own: manifest, **files}.items():
            if name == own or present.get(name) != digests[name]:
                file = drafts.enter_context(replacing(folder / name))
                file.write(content)
                file.flush()
    for name in set(written).difference(files, *others):
        if present.get(name) == written[name] and (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_of(path: Path) -> str:
    try:
        return _digest(path.read_bytes())
    except OSError as error:
        raise TilecError(f"{path} is in the way and cannot be read: {error.strerror}; emit elsewhere") from None


def _manifest(path: Path, force: bool) -> dict[str, str]:
    if not path.exists():
        return {}
    try:
        return {name: str(digest) for name, digest in json.loads(read_text(path)).items()}
    except (ValueError, AttributeError):
        if force:
            return {}
        raise TilecError(f"{path} is damaged; emit elsewhere, or overwrite with --force") from None
