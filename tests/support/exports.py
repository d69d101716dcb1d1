"""OpenVINO folders, sound and damaged, and servers that run them."""

import os
import re
import shutil

import numpy as np

from sampleguard.demo import model as smollm2
from sampleguard.demo.bare import BareServer
from tests.support.servers import document


def export(folder, alter=None):
    """The demo's model as an OpenVINO folder. GenAI writes one as it loads a GGUF file."""
    import openvino_genai

    smollm2.write_gguf(source := smollm2.download(), gguf := folder / "model.gguf", alter)
    openvino_genai.LLMPipeline(str(gguf), "CPU", enable_save_ov_model=True)
    gguf.unlink()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)
    (folder / "generation_config.json").write_text('{"do_sample": true, "eos_token_id": 2}')
    return folder


def copy_of(folder, target):
    """Its large files are links, so replace one before changing it."""

    def copy(source, new):
        (os.link if source.endswith(".bin") else shutil.copyfile)(source, new)

    return shutil.copytree(folder, target, copy_function=copy)


def damaged(folder, target, constant, change):
    """A copy of an optimum export, in which `change` has had the constant of that name."""
    weights = copy_of(folder, target) / "openvino_model.bin"
    data = bytearray(weights.read_bytes())
    pattern = rf'{constant}" type="Const".*?element_type="f(\d+)".*?offset="(\d+)" size="(\d+)"'
    xml = (folder / "openvino_model.xml").read_text()
    bits, start, size = map(int, re.search(pattern, xml, re.DOTALL).groups())
    values = np.frombuffer(data, f"float{bits}", size * 8 // bits, start)
    values[:] = change(values.copy())
    weights.unlink()
    weights.write_bytes(data)
    return target


class Altering:
    """A pipeline behind a server that changes each request."""

    def __init__(self, engine, alter):
        self._engine, self._alter = engine, alter

    def generate(self, body, write):
        return self._engine.generate(self._alter(body), write)


def serve(engine, name, alter=dict):
    return BareServer(Altering(engine, alter), name).running()


def as_reply(body, text, usage):
    """What a pipeline wrote, for a stand-in server to send."""
    choice = {"text": text} if "prompt" in body else {"message": {"content": text}}
    counts = {"prompt_tokens": usage.prompt, "completion_tokens": usage.completion}
    return document({"choices": [choice | {"index": 0, "finish_reason": "stop"}], "usage": counts})
