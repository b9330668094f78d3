"""Streams a language model's answer. It needs `pip install tokenizers huggingface_hub`.

    python examples/generate_text.py MODEL "The capital of France is" --file onnx/model_q4.onnx

MODEL is a folder or a repository of the Hugging Face hub. It holds `tokenizer.json`, and a decoder
with a cache, as Optimum and onnxruntime-genai export them. One program serves every length.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx

import tensoregg


def interface(path):
    """The names of the inputs, and a cache of no tokens: [batch, heads, tokens, width]."""
    inputs, cache = onnx.load(path, load_external_data=False).graph.input, {}
    for x in inputs:
        if x.name.startswith("past_key_values"):
            _, heads, _, width = (axis.dim_value for axis in x.type.tensor_type.shape.dim)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
            cache[x.name] = np.zeros((1, heads, 0, width or head_size(path)), dtype)
    return [x.name for x in inputs], cache


def head_size(path):
    """onnxruntime-genai may leave it open in the model, and state it beside it."""
    config = json.loads(Path(path).with_name("genai_config.json").read_text(encoding="utf-8"))
    return config["model"]["decoder"]["head_size"]


def continuation(path, prompt):
    """The likeliest next token, again and again."""
    program = tensoregg.compile(path, append_in_place=True)
    (names, cache), new, seen = interface(path), prompt, 0
    while True:
        feed = cache | {
            "input_ids": np.array([new], np.int64),
            "attention_mask": np.ones((1, seen + len(new)), np.int64),
            "position_ids": np.arange(seen, seen + len(new))[None],
        }
        results = program.run({name: feed[name] for name in names})
        cache = {name: results[name.replace("past_key_values", "present")] for name in cache}
        seen, new = seen + len(new), [int(results["logits"][0, -1].argmax())]
        yield new[0]


def main():
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder, or a repository of the hub")
    parser.add_argument("prompt")
    parser.add_argument("--file", help="the decoder: by default model.onnx or onnx/model.onnx")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    settings = parser.parse_args()

    folder = Path(settings.model)
    files = [settings.file] if settings.file else ["model.onnx", "onnx/model.onnx"]
    if not folder.is_dir():
        wanted = ["*.json", *(f"{file}*" for file in files)]
        folder = Path(snapshot_download(settings.model, allow_patterns=wanted))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ends = {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    path = next((folder / file for file in files if (folder / file).exists()), folder / files[0])
    tokens = continuation(path, tokenizer.encode(settings.prompt).ids)
    stream, times = DecodeStream(), []
    for _, token in zip(range(settings.tokens), tokens, strict=False):
        if token in ends:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        times.append(time.perf_counter())
    if len(times) > 1:
        print(f"\n{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
