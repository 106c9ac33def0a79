"""Model directories, which hold a manifest and arrays and no pickle."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from dispatchlab.runtime.cache import Array, compute_digest
from dispatchlab.runtime.errors import InputError

MODEL_FORMAT = 1
MODEL_FILES = _MANIFEST, _ARRAYS = "model.json", "model.npz"


class _ManifestHeader(BaseModel):
    format: int
    kind: str


class Manifest(_ManifestHeader):
    model: str
    # The options that the training log was read with. They are the defaults for later tables.
    time_rules: dict[str, str]
    headers: dict[str, str]
    assumes_utc: bool = False  # Whether its log had Unix times, and no time zone was given.
    digest: str = ""  # Of the arrays file.


def write_model(directory: Path, manifest: Manifest, arrays: Mapping[str, Array]) -> None:
    """Write `arrays` to `directory`, and `manifest` with the digest of the arrays file."""
    np.savez_compressed(directory / _ARRAYS, allow_pickle=False, **arrays)
    manifest_with_digest = manifest.model_copy(update={"digest": compute_digest(directory / _ARRAYS)})
    (directory / _MANIFEST).write_text(
        manifest_with_digest.model_dump_json(indent=2) + "\n", encoding="utf-8"
    )


def read_model(directory: Path) -> tuple[Manifest, dict[str, Array]]:
    """Return the manifest and arrays in `directory`. Raise InputError if they are invalid or too new."""
    remedy = "Copy the directory again, or train again."
    if not (directory / _MANIFEST).is_file():
        cause = f"it has no {_MANIFEST}" if directory.is_dir() else "there is no such directory"
        raise InputError(f"{directory} is not a model directory: {cause}. Give one that `train` wrote.")
    content = (directory / _MANIFEST).read_bytes()
    try:
        if (model_format := _ManifestHeader.model_validate_json(content).format) > MODEL_FORMAT:
            raise InputError(
                f"{directory} has model format {model_format}, and this dispatchlab reads up to "
                f"{MODEL_FORMAT}. Upgrade dispatchlab, or train again."
            )
        manifest = Manifest.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{directory / _MANIFEST} is damaged, or was not written by dispatchlab. {remedy}"
        ) from None
    if not (directory / _ARRAYS).is_file() or compute_digest(directory / _ARRAYS) != manifest.digest:
        raise InputError(f"{directory / _ARRAYS} is missing, damaged or from another model. {remedy}")
    with np.load(directory / _ARRAYS, allow_pickle=False) as arrays:
        return manifest, dict(arrays)


def read_model_of_kind(directory: Path, kind: str, key: str) -> tuple[Manifest, dict[str, Array]]:
    """Read the model in `directory`, which the scenario key `key` names, and require it to be of `kind`."""
    manifest, arrays = read_model(directory)
    if manifest.kind != kind:
        raise InputError(
            f"{key} is {directory}, whose kind is {manifest.kind!r}. Give one from 'train {kind}'."
        )
    return manifest, arrays
