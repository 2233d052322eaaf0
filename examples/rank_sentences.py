"""Ranks sentences by how close their meaning is to a question, with a pretrained model from Hugging Face."""

import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import marquet

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How can I make my model run faster?"
SENTENCES = [
    "The bakery opens at seven on weekdays.",
    "Half precision speeds up neural network inference.",
    "She ran the marathon in under four hours.",
    "Profiling shows which layers of a model are slow.",
    "Otters hold hands while they sleep.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
encodings = tokenizer.encode_batch([QUESTION, *SENTENCES])
mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
inputs = {
    "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
    "attention_mask": mask,
    "token_type_ids": np.zeros_like(mask),
}
path = hf_hub_download(REPOSITORY, "onnx/model.onnx")

started = time.perf_counter()
model = marquet.load(path)
model.run(inputs)
ready = time.perf_counter()
tokens = model.run(inputs)["last_hidden_state"]
finished = time.perf_counter()

# A sentence's meaning is the direction of the sum of its tokens.
meanings = (tokens * mask[..., None]).sum(axis=1)
meanings /= np.linalg.norm(meanings, axis=1, keepdims=True)
print(f"\n{QUESTION}")
for score, sentence in sorted(zip(meanings[1:] @ meanings[0], SENTENCES, strict=True), reverse=True):
    print(f"  {score:5.2f}  {sentence}")
print(f"\nDevice: {model.device} ({model.report()['device_description']})")
print(f"Load and first run: {ready - started:.2f} s")
print(f"A run of {len(encodings)} sentences: {(finished - ready) * 1e3:.1f} ms")
