"""Models that a Python library has saved, as a file or as a folder, and that come with no handler."""

import contextlib
import dataclasses
import json
import re
from pathlib import Path

from mms.catalog import MLFLOW, RUNTIMES, RuntimeSpec, Trait, runtime_of
from mms.core.errors import BadRequest
from mms.core.text import decode_text
from mms.loading import layout, pickle_scan
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection.model_files import show, versions_of
from mms.loading.detection.saved_model import with_script
from mms.loading.tree import Listing, numbered_folders, walk

_SCRIPTS = ("inference.py", "handler.py", "model_handler.py", "predictor.py")
_CODE = re.compile(r"requirements\.txt|.*\.py")
_WEIGHTS = re.compile(r"(model|pytorch_model).*\.(safetensors|bin)")
_FLAVOUR = re.compile(r"^\s+loader_module: (mlflow\.(\w+))$", re.MULTILINE)
_MLSERVER_FILE = "model-settings.json"
_SKOPS_MODULES = ("skops.io",)


def detect_last(candidate: Candidate) -> DetectedModel | None:
    root, listings = candidate.root, walk(candidate.root)[0]
    found = _folders(listings) or _files(listings)
    if not found:
        return None
    scripts = [path / name for path, each in listings.items() for name in _SCRIPTS if name in each.files]
    if scripts:  # Serving the model without it would skip whatever it does.
        raise BadRequest(
            f"{show(scripts, root)} would not be used. Put an inference.py in code/, or a handler at the top"
        )
    chosen = [
        each for each in found if each.stem == "model" or not any(_wins(other, each) for other in found)
    ]
    runtimes = {found[each] for each in chosen}
    if len(runtimes) > 1 or not (versions := _versions(chosen)):
        raise BadRequest(
            f"ambiguous layout: found {show(chosen[:8], root)}; expected one model, a file called model"
            " beside the others, or one in each numbered folder. To serve them all, use --store"
        )
    (runtime,) = runtimes
    survey = layout.survey(candidate.folder, candidate.name, candidate.single_model)
    ignored = [each for each in found if each not in chosen]
    detected = DetectedModel(
        root,
        runtime,
        {candidate.name: versions},
        imports=tuple(module for path in versions.values() for module in _imports(Path(path), runtime)),
        settings=candidate.defaults(dict(runtime.defaults)) | _mlserver_settings(root),
        threads=None if runtime.defaults or candidate.settings.batch_size > 1 else 1,
        notes=(f"ignoring {show(ignored[:8], root)}; serving {show(chosen, root)}",) if ignored else (),
    )
    detected = with_script(detected, survey.code, candidate)
    # A pickle may need the modules beside it. MLflow's requirements.txt pins a whole training environment.
    folders = () if runtime.marker else dict.fromkeys([Path(versions[max(versions)]).parent, root])
    own = [each for each in folders if any(map(_CODE.fullmatch, listings[each].files))]
    return dataclasses.replace(detected, code=(*detected.code, *own))


def wraps_its_files(root: Path) -> bool:
    """Whether it is an MLflow model with code of its own, whose artifacts must not be served without that."""
    folders = (root, *(root / each for each in numbered_folders(root)))
    files = (each / MLFLOW.marker for each in folders)
    return any(b"loader_module: mlflow.pyfunc.model" in each.read_bytes() for each in files if each.is_file())


def _folders(listings: dict[Path, Listing]) -> dict[Path, RuntimeSpec]:
    """The listings come by depth, so a model that is part of another is left out."""
    found: dict[Path, RuntimeSpec] = {}
    for folder, listing in listings.items():
        rows = (row for row in RUNTIMES.values() if row.marker in listing.files)
        row = next((row for row in rows if not row.marker.endswith(".json") or _has_weights(listing)), None)
        if row and found.keys().isdisjoint(folder.parents):
            found[folder] = row
    return found


def _has_weights(listing: Listing) -> bool:
    return any(map(_WEIGHTS.fullmatch, listing.files))


def _files(listings: dict[Path, Listing]) -> dict[Path, RuntimeSpec]:
    paths = (folder / name for folder, listing in listings.items() for name in listing.files)
    return {path: row for path in paths if (row := runtime_of(path)) and Trait.LIBRARY in row.traits}


def _wins(one: Path, other: Path) -> bool:
    return one.stem == "model" and one.parent == other.parent


def _versions(models: list[Path]) -> dict[int, str] | None:
    if all(each.is_dir() and each.name.isdecimal() for each in models):  # Each folder is itself the version.
        numbered = versions_of([each / "model" for each in models]) or {}
        return {number: str(Path(path).parent) for number, path in numbered.items()}
    return versions_of(models)


def _mlserver_settings(root: Path) -> dict[str, str]:
    """MLServer's file can choose the method that answers."""
    try:
        text = decode_text((root / _MLSERVER_FILE).read_bytes(), _MLSERVER_FILE)
        return {"signature_name": str(json.loads(text)["parameters"]["extra"]["predict_fn"])}
    except (OSError, LookupError, TypeError):
        return {}
    except ValueError as error:
        raise BadRequest(f"{_MLSERVER_FILE} is not valid JSON: {error}") from None


def _imports(model: Path, runtime: RuntimeSpec) -> list[str]:
    """What else loading it will import. The first instance shows what this misses."""
    if model.suffix == ".skops":
        return list(_SKOPS_MODULES)
    if model.suffix == ".pt2":
        return ["torch.export.pt2_archive._package"]
    if not runtime.marker:
        return pickle_scan.modules_in(model) if Trait.UNPICKLES in runtime.traits else []
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        text = (model / runtime.marker).read_text()
        if flavour := _FLAVOUR.search(text):
            return [flavour[1], flavour[2], *(_SKOPS_MODULES if "skops" in text else ())]
        return [f"transformers:{each}" for each in json.loads(text)["architectures"]]
    return []
