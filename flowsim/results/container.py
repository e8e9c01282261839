"""The result file: a ZIP of one JSON manifest and NumPy arrays, as docs/results.md specifies.

A *tree* is JSON data that may also hold arrays, sparse matrices and non-finite numbers.
"""

import importlib.metadata
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from flowsim.core.arguments import InputError
from flowsim.results.files import FileName, atomic_writer, user_path

Tree = dict[str, Any]
T = TypeVar("T")

FORMAT_VERSION = 4
_MANIFEST = "manifest.json"


def is_storable(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_storable(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_storable, value))
    if isinstance(value, np.ndarray | np.generic | sparse.csr_array):
        return value.dtype.kind in "biufU"
    return value is None or isinstance(value, str | int | float)


def same_tree(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_tree(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_tree, first, second))
    if sparse.issparse(first) or sparse.issparse(second):
        is_alike = type(first) is type(second) and first.shape == second.shape
        return is_alike and not (first != second).nnz
    return np.array_equal(first, second)


def write(file: FileName, kind: str, tree: Tree, overwrite: bool) -> None:
    with atomic_writer(file, overwrite) as stream, zipfile.ZipFile(stream, "w") as archive:

        def encode(value: Any, name: str) -> Any:
            if isinstance(value, dict):
                return {key: encode(item, f"{name}/{key}") for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [encode(item, f"{name}/{i}") for i, item in enumerate(value)]
            if isinstance(value, sparse.csr_array):
                return {
                    "$csr": encode([value.data, value.indices, value.indptr, value.shape], name)
                }
            if isinstance(value, np.ndarray):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
                return {"$array": f"{name}.npy"}
            plain = value.item() if isinstance(value, np.generic) else value
            is_finite = not isinstance(plain, float) or math.isfinite(plain)
            return plain if is_finite else {"$float": str(plain)}

        manifest = {
            "format": "flowsim",
            "version": FORMAT_VERSION,
            "written_by": importlib.metadata.version("flowsim"),
            "kind": kind,
            "result": encode(tree, kind),
        }
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1, allow_nan=False))


def read(file: FileName, builders: Mapping[str, Callable[[Tree], T]]) -> T:
    """The file's tree, built by the builder for its kind."""

    def decode(item: Tree) -> Any:
        if "$array" in item:
            with archive.open(item["$array"]) as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        if "$csr" in item:
            matrix = sparse.csr_array(tuple(item["$csr"][:3]), shape=tuple(item["$csr"][3]))
            matrix.check_format()  # an index out of range would reach compiled code
            return matrix
        return float(item["$float"]) if "$float" in item else item

    with user_path(file).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                manifest = json.loads(archive.read(_MANIFEST), object_hook=decode)
            if manifest["version"] <= FORMAT_VERSION:
                return builders[manifest["kind"]](manifest["result"])
        except Exception as error:  # damage can surface in zipfile, NumPy, JSON or a builder
            raise InputError(
                f"{file} is not a flowsim result, or is damaged or cut short "
                f"({type(error).__name__}: {error})"
            ) from error
    raise InputError(
        f"{file} has format version {manifest['version']}, and this flowsim reads up to "
        f"{FORMAT_VERSION}; upgrade flowsim"
    )
