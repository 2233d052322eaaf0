"""Calibration data: reading it, checking it against the model, and cutting it into runs."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marquet import Error, Port

Array: TypeAlias = NDArray[Any]
Feed: TypeAlias = dict[str, Array]
Calibration: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, ArrayLike] | Iterable[Mapping[str, ArrayLike]]


def _read(path: str | os.PathLike[str]) -> Array | Feed:
    try:
        with open(path, "rb") as file:
            contents = np.load(file)
            return contents if isinstance(contents, np.ndarray) else dict(contents)
    except OSError as error:
        raise Error(f"cannot read the calibration file {path}: {error.strerror or error}") from None
    except (EOFError, ValueError, zipfile.BadZipFile):
        raise Error(f"the calibration file {path} is empty, damaged, or not a .npz or .npy file of numbers") from None


def _checked(given: ArrayLike, port: Port) -> Array:
    array, what = np.asarray(given), f'the calibration data for "{port.name}"'
    if array.size == 0:
        raise Error(f"{what} is empty: its shape is {list(array.shape)}")
    # Integers for floats are most likely pixels that have not been scaled.
    if array.dtype.kind not in ("f" if port.dtype.kind in "fV" else "iub"):
        raise Error(f"{what} is {array.dtype}, but the model takes {port.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(port.dtype, copy=False)
    wrong = ~np.isfinite(converted) if array.dtype.kind == "f" else converted != array
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise Error(f"{what} is not finite in {port.dtype}: element {list(place)} is {array[place]}")
    return converted


def _runs(array: Array, port: Port) -> list[Array]:
    """Samples are stacked along a new first axis, or joined along the model's own."""
    shape = [None] * array.ndim if port.shape is None else port.shape
    runs = [array]
    if array.ndim == len(shape) + 1:
        runs = [np.asarray(run) for run in array]
    elif array.ndim == len(shape) > 0:
        batch = shape[0] if isinstance(shape[0], int) else 1
        runs = np.split(array, len(array) // batch) if len(array) % batch == 0 else runs
    found = runs[0].shape
    if len(found) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(shape, found, strict=True)):
        raise Error(
            f'the calibration data for "{port.name}" has shape {list(array.shape)}, but the model takes {shape}; '
            "put the samples along the first axis"
        )
    return runs


def _feeds_of(given: Array | Mapping[str, ArrayLike], ports: Sequence[Port]) -> list[Feed]:
    needed = [port.name for port in ports if not port.has_default]
    if not isinstance(given, Mapping):
        given = {"arr_0": given}
    if len(given) == len(needed) == 1:
        given = {needed[0]: next(iter(given.values()))}
    if not given:
        raise Error(f"the calibration data is empty; it needs arrays named {needed}")
    if not set(needed) <= given.keys() <= {port.name for port in ports}:
        raise Error(f"the calibration data has arrays named {list(given)}, but the model takes {needed}")
    runs = {port.name: _runs(_checked(given[port.name], port), port) for port in ports if port.name in given}
    counts = {name: len(arrays) for name, arrays in runs.items()}
    if len(set(counts.values())) > 1:
        raise Error(f"every input needs the same number of calibration samples, but they have {counts}")
    return [dict(zip(runs, arrays, strict=True)) for arrays in zip(*runs.values(), strict=True)]


def read_feeds(calibration: Calibration, ports: Sequence[Port]) -> list[Feed]:
    """The inputs of each calibration run."""
    given = _read(calibration) if isinstance(calibration, str | os.PathLike) else calibration
    parts = [given] if isinstance(given, np.ndarray | Mapping) else given
    feeds = [feed for part in parts for feed in _feeds_of(part, ports)]
    if not feeds:
        raise Error("the calibration data is empty")
    return feeds
