"""Answers each line that you type: chat.py FOLDER, where ONNX Runtime GenAI's builder has put a ChatML model."""

import sys

import numpy as np
from tokenizers import Tokenizer

import tegula

LONGEST_ANSWER = 200

model = tegula.load(f"{sys.argv[1]}/model.onnx")
tokenizer = Tokenizer.from_file(f"{sys.argv[1]}/tokenizer.json")
tokenizer.encode_special_tokens = True  # so that what is typed stays text
start, end = (tokenizer.get_vocab()[name] for name in ("<|im_start|>", "<|im_end|>"))
pasts = [each for each in model.inputs if each.name.startswith("past_key_values")]
heads, size = (extent for extent in pasts[0].shape if isinstance(extent, int))
cache = {each.name: np.zeros((1, heads, 0, size), each.dtype) for each in pasts}
unread: list[int] = []  # the tokens that are not in the cache yet
length = 0

for line in sys.stdin:
    question, opening, gap = (tokenizer.encode(text).ids for text in (f"user\n{line.strip()}", "assistant\n", "\n"))
    unread += [start, *question, end, *gap, start, *opening]
    answer: list[int] = []
    while len(answer) < LONGEST_ANSWER:
        length += len(unread)
        outputs = model.run({"input_ids": np.array([unread]), "attention_mask": np.ones((1, length), int)} | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}  # it grows in place
        unread = [int(outputs["logits"][0, -1].argmax())]
        if unread == [end]:
            break
        answer += unread
    unread += gap if unread == [end] else [end, *gap]
    print(tokenizer.decode(answer), flush=True)
