"""PyTorch and Hugging Face."""

import io
import json
import os

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image

from tests.libraries.data import check
from tests.support.packing import write_files
from tests.support.server import error_of

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

ROWS = [[1, 2, 3], [0.5, -1, 4]]
TEXTS = ["A fine film, really", "I want my money back"]


def network():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Linear(4, 2))


def export(module, path):
    program = torch.export.export(
        module.eval(), (torch.ones(2, 3),), dynamic_shapes=({0: torch.export.Dim("n")},)
    )
    torch.export.save(program, path)


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("model.pt", lambda module, path: torch.jit.script(module).save(path)),
        ("model.pt2", export),
        ("whole.pth", torch.save),
    ],
)
def test_a_module_gives_its_own_answer(server, tmp_path, file, save):
    save(module := network(), tmp_path / file)
    server.load("m", tmp_path / file)
    expected = module.eval()(torch.tensor(ROWS)).detach().numpy()
    check(server.predict("m", ROWS), expected)
    check(
        server.invoke("m", data="a,b,c\n1,2,3", headers={"Content-Type": "text/csv"}).json()["predictions"],
        expected[:1],
    )
    check(server.post("/v1/models/m:predict", json={"instances": ROWS}).json()["predictions"], expected)
    assert error_of(server.invoke("m", json={"instances": [[1, 2]]}), 400)
    assert "itself" not in server.workers("m")[0]["start"]


class Tokens(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 2)

    def forward(self, ids, weight):
        total = (self.table(ids) * weight.unsqueeze(-1)).sum(1)
        return {"total": total, "best": total.argmax(1)}


def test_named_inputs_indices_and_several_outputs(server, tmp_path):
    torch.jit.script(module := Tokens()).save(tmp_path / "model.pt")
    server.load("m", tmp_path)
    (found,) = server.predict("m", [{"ids": [1, 4], "weight": [1, 2]}])
    expected = module(torch.tensor([[1, 4]]), torch.tensor([[1.0, 2.0]]))
    check(found["total"], expected["total"][0].detach().numpy())
    assert found["best"] == expected["best"].item()
    assert "out of range" in error_of(server.invoke("m", json=[{"ids": [9], "weight": [1]}]), 400)


def test_weights_alone_are_explained(server, tmp_path):
    torch.save(network().state_dict(), tmp_path / "model.pth")
    assert "torch.export.save" in error_of(server.try_load("m", tmp_path), 500)


def test_forks_have_their_own_seeds_and_pools(server, tmp_path):
    source = """
        import torch
        def handle(data, context):
            return data and [[torch.rand(1).item(), torch.get_num_threads()]]
    """
    for name, threads in (("a", 1), ("b", 2)):
        server.load(name, write_files(tmp_path / name, {"handler.py": source}), intra_op_threads=threads)
    (first, one), (second, two) = (server.invoke(name, json=1).json() for name in "ab")
    assert (first != second, one, two) == (True, 1, 2)
    assert server.workers("b")[0]["start"] == "forked from a template with torch"


def test_a_pipeline_takes_and_gives_what_its_container_does(server):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    folder = snapshot_download(
        name, allow_patterns=["config.json", "*.safetensors", "tokenizer*", "vocab.txt"]
    )
    pipeline = transformers.pipeline("text-classification", folder)

    def same(found, expected):
        assert [(each["label"], pytest.approx(each["score"], abs=1e-4)) for each in found] == [
            (each["label"], each["score"]) for each in expected
        ]

    for model in "ab":
        server.load(model, folder)
    assert "itself" not in server.workers("b")[0]["start"]
    same(server.invoke("b", json={"inputs": TEXTS}).json(), pipeline(TEXTS))
    same(
        server.invoke("b", json={"inputs": TEXTS[0], "parameters": {"top_k": 2}}).json(),
        pipeline(TEXTS[0], top_k=2),
    )
    csv = f'inputs\n"{TEXTS[0]}"\n{TEXTS[1]}'
    same(server.invoke("b", data=csv, headers={"Content-Type": "text/csv"}).json(), pipeline(TEXTS))
    same(server.predict("b", TEXTS), pipeline(TEXTS))
    as_texts = server.post("/v1/models/b:predict", json={"instances": TEXTS}).json()["predictions"]
    same(map(json.loads, as_texts), pipeline(TEXTS))
    assert error_of(server.invoke("b", json={"inputs": 5}), 400)


def test_an_image_and_a_model_with_no_task(server, tmp_path):
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=16,
        patch_size=8,
    )
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "m")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    write_files(tmp_path / "m", {"preprocessor_config.json": json.dumps(processor)})
    image = Image.fromarray(np.frombuffer(os.urandom(768), np.uint8).reshape(16, 16, 3))
    image.save(png := io.BytesIO(), "PNG")
    server.load("m", tmp_path / "m")
    found = server.invoke("m", data=png.getvalue(), headers={"Content-Type": "image/png"}).json()
    expected = transformers.pipeline("image-classification", str(tmp_path / "m"))(image)
    check([each["score"] for each in found], [each["score"] for each in expected])
    transformers.ViTModel(config).save_pretrained(tmp_path / "bare")
    assert "Set task" in error_of(server.try_load("bare", tmp_path / "bare"), 500)
