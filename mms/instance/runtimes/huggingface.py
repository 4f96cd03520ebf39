"""Hugging Face folders, through their pipeline, with the requests and replies of its SageMaker container."""

import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensors, TensorSpec
from mms.instance import user_code
from mms.instance.runtimes.library import LibraryModel, version_notes
from mms.instance.runtimes.torch import device_of
from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Blob, GeneratesText, TakesDocuments
from mms.tensors.tables import Table, find_columns

# An architecture's name ends with one of these.
_TASKS = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
    "WhisperForConditionalGeneration": "automatic-speech-recognition",
    "ForCTC": "automatic-speech-recognition",
    "ForConditionalGeneration": "text2text-generation",
    "MTModel": "text2text-generation",
    "EncoderDecoderModel": "text2text-generation",
    "ForImageClassification": "image-classification",
    "ForObjectDetection": "object-detection",
}
_SPELLINGS = {"max_tokens": "max_new_tokens"}  # These are the names of Triton's backends.
_NOT_IN_5 = ("question-answering", "text2text-generation", "summarization", "translation")


def load(path: str, spec: InstanceSpec) -> "Pipeline":
    config = json.loads(Path(path, "config.json").read_bytes())
    architecture = (config.get("architectures") or ["unknown"])[0]
    task = spec.plan.settings.task or next(
        (task for end, task in _TASKS.items() if architecture.endswith(end)), None
    )
    if not task:
        raise Error(f"the architecture {architecture} implies no task. Set task, such as feature-extraction")
    running = transformers.__version__
    notes = version_notes(
        "transformers", config.get("transformers_version"), running, "code/requirements.txt"
    )
    if task.startswith(_NOT_IN_5) and not running.startswith("4."):
        raise Error(
            f"transformers {running} has no {task} pipeline. Put transformers<5 in code/requirements.txt"
        )
    try:
        pipeline = transformers.pipeline(task, path, device=device_of(spec), trust_remote_code=False)
    except Exception as cause:
        if isinstance(cause, Error) or user_code.resource_lacking(cause):
            raise
        raise Error(f"the {task} pipeline cannot be loaded: {cause}. {' '.join(notes)}") from None
    model = Pipeline(pipeline, task)
    model.notes += notes
    return model


class Pipeline(LibraryModel, TakesDocuments, GeneratesText):
    """As tensors, it takes texts and gives each one's result as JSON."""

    def __init__(self, pipeline: Any, task: str) -> None:
        super().__init__()
        self.pipeline = pipeline
        self.csv_columns = ("question", "context") if task == "question-answering" else ("inputs",), True
        texts = TensorSpec("string", (-1,))
        self.signatures = {
            DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, {"inputs": texts}, {"outputs": texts})
        }

    def batching_obstacle(self, signature: str) -> str | None:
        return "a pipeline takes whole requests. Send a list of inputs, with the parameter batch_size"

    def answer(self, document: Any, signature: str) -> Any:
        request = dict(document) if isinstance(document, dict) else {"inputs": document}
        if not isinstance(parameters := request.pop("parameters", None) or {}, dict):
            raise InvalidArgument("parameters must be an object")
        with self.calling(RuntimeError, OSError, transformers.pipelines.PipelineException):
            if isinstance(instances := request.get("instances"), list):  # Jobs and workflows send these.
                each_inputs = (
                    each.get("inputs", each) if isinstance(each, dict) else each for each in instances
                )
                return {"predictions": self.pipeline(list(each_inputs), **parameters)}
            return self.pipeline(self._inputs(request.get("inputs", request)), **parameters)

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        if inputs["inputs"].ndim != 1 or not inputs["inputs"].dtype.hasobject:
            raise InvalidArgument("Input inputs must be a list of strings")
        results = self.answer([each.decode(errors="replace") for each in inputs["inputs"]], signature)
        results = results if len(results) == len(inputs["inputs"]) else [results]
        texts = [json.dumps(each, default=lambda value: value.tolist()).encode() for each in results]
        return {"outputs": np.array(texts, object)}

    def generate(self, text: str, parameters: dict[str, Any], send: Callable[[str], bool] | None) -> str:
        parameters = {_SPELLINGS.get(key, key): value for key, value in parameters.items() if key != "stream"}
        if self.pipeline.task != "text-generation":
            result = self.answer({"inputs": text, "parameters": parameters}, DEFAULT_SIGNATURE)
            first = result[0] if isinstance(result, list) and result and isinstance(result[0], dict) else {}
            texts = [value for key, value in first.items() if key.endswith("_text")]
            return texts[0] if texts else json.dumps(result, default=lambda value: value.tolist())
        parameters.setdefault("return_full_text", False)
        if send:
            parameters["streamer"] = _streamer(self.pipeline.tokenizer, parameters["return_full_text"], send)
        result = self.answer({"inputs": text, "parameters": parameters}, DEFAULT_SIGNATURE)
        return "" if send else str(result[0]["generated_text"])

    def _inputs(self, value: Any) -> Any:
        if isinstance(value, Blob) and value.is_image:
            from PIL import Image

            return Image.open(io.BytesIO(value.data)).convert("RGB")
        if not isinstance(value, Table):
            return value.data if isinstance(value, Blob) else value
        names = self.csv_columns[0]
        if not value.names:
            raise InvalidArgument(f"The CSV needs a header row with {' and '.join(names)}")
        columns = [value.columns[place] for place in find_columns(value, names, len(names))]
        return (
            list(columns[0])
            if len(names) == 1
            else [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        )


def _streamer(tokenizer: Any, with_prompt: bool, send: Callable[[str], bool]) -> Any:
    def on_text(text: str, stream_end: bool = False) -> None:
        if text and not send(text):
            raise Error("The caller went away.", 499)

    streamer = transformers.TextStreamer(tokenizer, skip_prompt=not with_prompt, skip_special_tokens=True)
    streamer.on_finalized_text = on_text
    return streamer
