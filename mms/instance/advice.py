"""What to change, for the failures of user code whose own message does not say."""

import re
import traceback

from mms.instance import imports
from mms.ipc.plan import Plan

# These exceptions have no classes of their own.
_WRONG_THREAD = re.compile(
    r"SQLite objects created in a thread|no current event loop in thread|event loop is already running"
    r"|(attached|bound) to a different (event )?loop|only works in main thread|switch to a different thread"
)
_SEARCHED_CHARACTERS = 2000
_PACKAGES = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "ts": "torchserve",
}
_EXTRAS = {"PIL": "handlers", "boto3": "handlers", "pandas": "sagemaker", "sklearn": "sagemaker"}
_EXTRAS |= dict.fromkeys(("ts", "captum", "torchvision"), "torchserve")


def advise(cause: BaseException, plan: Plan) -> str:
    """Sentences to follow the exception's message, each after `. `, or "" if there are none."""
    advice = []
    if plan.threads > 1 and _WRONG_THREAD.search(str(cause)[:_SEARCHED_CHARACTERS]):
        advice.append(
            f"The model's code is called on up to {plan.threads} threads; with the setting threads = 1 it "
            "stays on the thread that imported it"
        )
    if isinstance(cause, ModuleNotFoundError) and cause.name and not cause.name.startswith("mms."):
        advice.append(_how_to_add(cause.name))
    if plan.conflicts and _arose_in_import(cause):
        advice += plan.conflicts
    return "".join(f". {each}" for each in advice)


def _how_to_add(module: str) -> str:
    if (parent := module.rpartition(".")[0]) in imports.provided:
        parts = sorted(
            each.rpartition(".")[2] for each in imports.provided if each.rpartition(".")[0] == parent
        )
        return f"mms has its own {parent}, with only these modules: {', '.join(parts) or 'none'}"
    package = _PACKAGES.get(module) or (module if module in _EXTRAS else "the package that provides it")
    extra = f", or install mms-server[{_EXTRAS[module]}] for all models" if module in _EXTRAS else ""
    return f"Add {package} to a requirements.txt beside the model's code{extra}"


def _arose_in_import(cause: BaseException) -> bool:
    return isinstance(cause, ImportError) or any(
        frame.f_code.co_name == "<module>" for frame, _ in traceback.walk_tb(cause.__traceback__)
    )
