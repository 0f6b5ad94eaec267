"""Lists every switch once, with its variable, `pyproject.toml` key, pytest flag and values."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._base.errors import suggest

BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off", ""), False),
}


@dataclass(frozen=True)
class Settings:
    """Has one field for each switch, with its default. Every value survives a trip through JSON."""

    slow: bool = False
    skip_fast: bool = False
    adopt: bool = False
    devices: Sequence[str] = ()
    simulate: str = "off"
    dtypes: Sequence[str] = ()
    compile: str = "off"
    compile_backend: str = "inductor"
    compile_paths: Sequence[str] = ()
    compile_fullgraph: bool = False
    compile_dynamic: str = "auto"
    compile_triage: bool = True
    seed: int = 1234
    timeout: float | None = None
    retries: int = 0
    strict_state: bool = False
    leak_check: bool = False
    start_method: str = "auto"
    max_world_size: int | None = None
    shard: Sequence[int] | None = None
    timings: str | None = None
    report: str | None = None
    known_failures: str | None = None

    rerun_variables: Mapping[str, str] = field(default_factory=dict)
    """Another run from the same folder must set these variables to get the same settings."""


@dataclass(frozen=True)
class Switch:
    name: str
    variables: tuple[str, ...]
    parse: Callable[[str], object]
    """For bad text, this function raises `ValueError` with the rest of a sentence about it."""
    help: str
    paths: Literal["existing", "any", None] = None
    """If set, the value holds paths to make absolute. With `existing`, the paths must exist."""

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--ttk-{self.key}"

    @property
    def is_boolean(self) -> bool:
        return self.parse is boolean


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("is not a boolean. On: 1, true, yes, on. Off: 0, false, no, off, empty.")
    return BOOLEANS[text.lower()]


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"is not one of its values. {suggest(text, choices)}")
        return text.lower()

    return parse


def _names(text: str) -> tuple[str, ...]:
    names = text.lower().replace(",", " ").split()
    if not names:
        raise ValueError("names nothing. Write device types with commas between, as in cpu,cuda.")
    return tuple(dict.fromkeys(names))


def _dtypes(text: str) -> tuple[str, ...]:
    """The names are checked once torch has been imported."""
    names = text.lower().replace("torch.", "").replace(",", " ").split()
    if not names:
        raise ValueError("names nothing. Write dtypes with commas between, as in float16,bfloat16.")
    return tuple(dict.fromkeys(names))


def _retries(text: str) -> int:
    if not text.isdecimal() or int(text) > 100:
        raise ValueError("is not a number from 0 to 100.")
    return int(text)


def _paths(text: str) -> tuple[str, ...]:
    paths = [path.strip() for path in text.replace(os.pathsep, ",").split(",")]
    if not any(paths):
        raise ValueError("names nothing. Write folders or files with commas between.")
    return tuple(filter(None, paths))


def _dynamic(text: str) -> str:
    if text.lower() in BOOLEANS:
        return "on" if BOOLEANS[text.lower()] else "off"
    return _one_of("auto", "on", "off")(text)


class DrawnSeed(int):
    """Marks a seed that was given as "random". Each reading of the settings draws another."""


def _seed(text: str) -> int:
    if text.lower() == "random":
        return DrawnSeed(int.from_bytes(os.urandom(4), "big"))
    try:
        seed = int(text)
    except ValueError:
        raise ValueError('is not a seed. Write an integer or "random".') from None
    if not -(2**63) <= seed < 2**64:
        raise ValueError("does not fit in the 64 bits of a torch seed.")
    return seed


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("is not a positive integer.")
    return int(text)


class Shard(NamedTuple):
    own: int
    of: int

    def __str__(self) -> str:
        return f"{self.own}/{self.of}"


def _shard(text: str) -> Shard:
    own, _, count = (part.strip() for part in text.partition("/"))
    if not (own.isdecimal() and count.isdecimal() and 1 <= int(own) <= int(count)):
        raise ValueError("is not a shard. They count from 1: write 2/4 for the second of four.")
    return Shard(int(own), int(count))


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("is not a positive number of seconds. Write one, as in 300.")
    return seconds


SWITCHES = (
    Switch("slow", ("PYTORCH_TEST_WITH_SLOW", "RUN_SLOW"), boolean, "run @slow tests too"),
    Switch("skip_fast", ("PYTORCH_TEST_SKIP_FAST",), boolean, "run @slow tests and no others"),
    Switch(
        "adopt", ("TORCHTESTKIT_ADOPT",), boolean, "guard and compile tests that are not the kit's"
    ),
    Switch("devices", ("TORCHTESTKIT_DEVICES",), _names, "device types, such as cpu,cuda"),
    Switch(
        "dtypes", ("TORCHTESTKIT_DTYPES",), _dtypes, "the dtypes to run, such as float16,bfloat16"
    ),
    Switch(
        "simulate",
        ("TORCHTESTKIT_SIMULATE",),
        _one_of("off", "cuda"),
        "cuda: simulate GPUs for the whole process",
    ),
    Switch(
        "compile",
        ("TORCHTESTKIT_COMPILE",),
        _one_of("off", "only", "both"),
        "compiled variants: off, only or both",
    ),
    Switch("compile_backend", ("TORCHTESTKIT_COMPILE_BACKEND",), str, "torch.compile's backend"),
    Switch(
        "compile_paths",
        ("TORCHTESTKIT_COMPILE_PATHS",),
        _paths,
        "the folders and files that get compiled variants",
        paths="existing",
    ),
    Switch(
        "compile_fullgraph",
        ("TORCHTESTKIT_COMPILE_FULLGRAPH",),
        boolean,
        "no graph breaks in self.compile() and assertCompiledMatchesEager()",
    ),
    Switch(
        "compile_dynamic",
        ("TORCHTESTKIT_COMPILE_DYNAMIC",),
        _dynamic,
        "dynamic shapes: auto, on or off",
    ),
    Switch(
        "compile_triage",
        ("TORCHTESTKIT_COMPILE_TRIAGE",),
        boolean,
        "rerun a failed compiled variant to find the stage that broke it",
    ),
    Switch("seed", ("TORCHTESTKIT_SEED",), _seed, "an integer, or random"),
    Switch("timeout", ("TORCHTESTKIT_TIMEOUT",), _seconds, "seconds that a test may take"),
    Switch("retries", ("TORCHTESTKIT_RETRIES",), _retries, "how often to try a failed test again"),
    Switch("strict_state", ("TORCHTESTKIT_STRICT_STATE",), boolean, "fail on leaked global state"),
    Switch("leak_check", ("TORCHTESTKIT_LEAK_CHECK",), boolean, "fail on leaked device memory"),
    Switch(
        "start_method",
        ("TORCHTESTKIT_START_METHOD",),
        _one_of("auto", "fork", "spawn"),
        "how ranks start: auto, fork or spawn",
    ),
    Switch(
        "max_world_size", ("TORCHTESTKIT_MAX_WORLD_SIZE",), _count, "skip tests with more ranks"
    ),
    Switch("shard", ("TORCHTESTKIT_SHARD",), _shard, "run one part of the tests, such as 2/4"),
    Switch("timings", ("TORCHTESTKIT_TIMINGS",), str, "a report to balance shards by", "existing"),
    Switch("report", ("TORCHTESTKIT_REPORT",), str, "a folder for the journal", "any"),
    Switch(
        "known_failures",
        ("TORCHTESTKIT_KNOWN_FAILURES",),
        str,
        "a TOML file of expected failures",
        "existing",
    ),
)

SHORTHANDS = {
    "PYTORCH_TEST_WITH_DYNAMO": "eager",
    "PYTORCH_TEST_WITH_AOT_EAGER": "aot_eager",
    "PYTORCH_TEST_WITH_INDUCTOR": "inductor",
}
"""These are PyTorch's own boolean variables, each short for `compile=only` with a backend.

A later entry beats an earlier entry.
"""
