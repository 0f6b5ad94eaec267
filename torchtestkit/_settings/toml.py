"""Reads TOML files, including those that an editor saved in UTF-16 or with a byte-order mark."""

from __future__ import annotations

import codecs
import sys
from pathlib import Path
from typing import Any

from .._base.errors import UsageError


def read_text(path: Path, errors: str = "strict") -> str:
    data = path.read_bytes()
    encoding = "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    try:
        return data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not valid TOML: line {line} is not in UTF-8.") from None


def parse(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    text = read_text(path)
    try:
        return dict(tomllib.loads(text))
    except ValueError as error:
        where = str(error).replace("end of document", f"line {len(text.splitlines())}")
        raise UsageError(f"{path} is not valid TOML: {where}.") from None
