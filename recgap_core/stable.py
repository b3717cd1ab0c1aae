"""Digests and random streams that are equal on every machine and library version."""

import hashlib
from pathlib import Path

import numpy as np


def digest(*parts: str | int | np.ndarray | None) -> str:
    """Identify some inputs. Arrays must hold integers or booleans: computed floats differ between machines."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            packed = np.packbits(part) if part.dtype == bool else part.astype("<i8", casting="same_kind")
            sha.update(repr(part.shape).encode() + packed.tobytes())
        else:  # a NumPy scalar prints differently from the number that it equals
            sha.update(f"{part.item() if isinstance(part, np.generic) else part!r},".encode())
    return sha.hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def random_stream(*labels: str | int) -> np.random.RandomState:
    """A generator of its own for each purpose. NumPy freezes `RandomState`'s output, but not `Generator`'s."""
    return np.random.RandomState(np.frombuffer(bytes.fromhex(digest(*labels)), dtype="<u4"))
