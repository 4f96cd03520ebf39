"""Scripts of SageMaker's PyTorch, scikit-learn, XGBoost and Hugging Face containers."""

import ast
import os
import re
from pathlib import Path

from mms.catalog import MODEL_FN, ONNX
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import scripts
from mms.loading.tree import walk
from mms.settings import sagemaker

XGBOOST_FILE = "xgboost-model"  # SageMaker's built-in algorithm writes this, and needs no script.

_FUNCTIONS = {"model_fn", "input_fn", "predict_fn", "output_fn", "transform_fn"}
_TENSORFLOW_NAMES = {"handler", "input_handler", "output_handler"}
_LOG_HANDLER = re.compile(r"handler = (logging\.[\w.]*|\w*(Stream|File))Handler\(")


def detect(candidate: Candidate) -> DetectedModel | None:
    """A script that loads a SavedModel or an ONNX file by itself."""
    script = _find(candidate, _own_folders(candidate))
    if script and _is_for_tensorflow(script):
        return None
    listings = walk(candidate.root)[0].values()
    has_graph = any(each.has_graph for each in listings)
    has_onnx = any(name.endswith(ONNX.suffixes) for each in listings for name in each.files)
    if has_onnx and not (script or has_graph or (candidate.root / "code").is_dir()):
        script = _find(candidate, [candidate.submitted_code()])
    return _detected(candidate, script) if script and (has_graph or has_onnx) else None


def detect_last(candidate: Candidate) -> DetectedModel | None:
    script = (
        _find(candidate, _own_folders(candidate))
        or _find(candidate, [candidate.universal_code])
        or _find(candidate, [candidate.submitted_code()])
    )
    if script or (candidate.root / XGBOOST_FILE).is_file():
        return _detected(candidate, script)
    return None


def _is_for_tensorflow(script: Path) -> bool:
    """That container's script has the same file name, and may take its functions from a module beside it."""
    statements = scripts.statements(script, b"")
    starred = (
        each.module for each in statements if isinstance(each, ast.ImportFrom) and each.names[0].name == "*"
    )
    for module in filter(None, starred):
        statements = statements + scripts.statements(script.parent / f"{module.replace('.', '/')}.py", b"")
    others = [each for each in statements if not _LOG_HANDLER.match(ast.unparse(each))]
    return not _TENSORFLOW_NAMES.isdisjoint(scripts.bound_names(others))


def _root(candidate: Candidate) -> Path:
    """A model that holds nothing but its code looks like a wrapper around code/."""
    is_inside = candidate.root.name == "code" and candidate.root != candidate.folder
    return candidate.root.parent if is_inside else candidate.root


def _own_folders(candidate: Candidate) -> list[Path | None]:
    return [_root(candidate) / "code", _root(candidate)]


def _find(candidate: Candidate, folders: list[Path | None]) -> Path | None:
    name = Path(candidate.settings.program).name.removesuffix(".py") + ".py"
    return next((each / name for each in folders if each and _names(each / name) & _FUNCTIONS), None)


def _names(script: Path) -> set[str]:
    return set(scripts.bound_names(scripts.statements(script, b"_fn")))


def _detected(candidate: Candidate, script: Path | None) -> DetectedModel:
    root = _root(candidate)
    imports: tuple[str, ...] = ("numpy",) if script else ("xgboost",)
    if script and "model_fn" not in _names(script):
        imports = ("torch", "transformers:pipeline") if (root / "config.json").is_file() else ("torch",)
    return DetectedModel(
        root,
        convention=MODEL_FN,
        entry=script,
        code=(script.parent if script else root,),
        imports=imports,
        settings=candidate.defaults(sagemaker.script_settings(os.environ)),
        threads=1,
    )
