"""Finds a job's row in a CSV file of format 1, whose rows mean `--engine cluster` and `--requantize exact`.

A row's key is a digest of the flags as Python spelled them, so that spelling is kept here.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from tilec.ir.target import Target
from tilec.sweep.jobs import Job, Subject
from tilec.targets import load_target


@dataclass(frozen=True)
class _Spelled:
    text: str

    def __repr__(self) -> str:
        return self.text


def format_1_key(job: Job, subject: Subject) -> str | None:
    flags = dict(job.flags)
    if (flags.pop("engine"), flags.pop("requantize")) != (("cluster",), "exact"):
        return None
    flags["target"] = _Spelled(_target_text(flags["target"]))
    return replace(job, flags=flags).key(subject)


@cache
def _built_in_targets() -> dict[str, tuple[Target, str]]:
    """Each as it is, and as it was: a refit of its cycle figures does not make it another chip."""
    texts = json.loads(files("tilec.sweep").joinpath("format_1_targets.json").read_text("utf-8"))
    return {name: (load_target(name), text) for name, text in texts.items()}


def _target_text(target: Target) -> str:
    built_in, text = _built_in_targets().get(target.name, (None, ""))
    spelled = re.sub(r", (max_stride_bytes=\d+|weight_memory=\w+\(.*?\))", "", repr(target)).replace(
        "=Capacity(", "=Memory("
    )
    return text if target == built_in else spelled
