"""Reads saved Python objects as plain data. No code that a file names is run."""

import io
import pickle
import re
import zipfile
from typing import Any

import numpy as np
import torch

from recgap_core.errors import RecgapError, reason

MOST_UNPACKED_BYTES = 10**9


class TorchIndex:
    """Stands in for ACDC's class of this name, and only holds its attributes."""

    hashable_tuple: tuple[int | None, ...]


class Fields(dict[str, Any]):
    """Stands in for PEAP's classes. Its edges are keys."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __setstate__ = dict.update


class _NumberType:
    """Stands in for NumPy's dtype, whose own unpickling trusts the file."""

    def __init__(self, code: str, *flags: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order

    def read(self, data: bytes) -> np.ndarray:
        if not re.fullmatch(r"[<>|][biuf]\d", self.code):
            raise RecgapError("it holds a NumPy array of something other than numbers")
        return np.frombuffer(data, self.code)


NUMPY = {
    "dtype": _NumberType,
    "scalar": lambda kind, data: kind.read(data).item(),
    "_frombuffer": lambda data, kind, shape, order: kind.read(data).reshape(shape, order=order),
}
PEAP_MODULES, PEAP_CLASSES = ("__main__", "pos_aware_edge_attribution_patching"), ("EAPResults", "Edge", "EdgeScore")


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "TorchIndex" and module.startswith("acdc."):
            return TorchIndex
        if module in PEAP_MODULES and name in PEAP_CLASSES:
            return Fields
        if module.partition(".")[0] == "numpy" and name in NUMPY:
            return NUMPY[name]
        if (module, name) == ("builtins", "slice"):
            return slice
        raise RecgapError(
            f"it is a pickle that names {module}.{name}, and recgap runs no pickle's code; use torch.save"
        )


def load_data(data: bytes) -> Any:
    """What `torch.save` or `pickle.dump` wrote."""
    try:
        if not data.startswith(b"PK"):
            return _PlainUnpickler(io.BytesIO(data)).load()
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MOST_UNPACKED_BYTES:
            raise RecgapError(f"it unpacks to more than the limit of {MOST_UNPACKED_BYTES // 10**6} MB")
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except RecgapError:
        raise
    except Exception as error:  # a damaged file can raise almost anything
        cause = "it holds objects other than plain data and tensors" if "Unsupported" in str(error) else reason(error)
        raise RecgapError(f"it is not a saved circuit that can be read safely: {cause}") from error
