"""Times greedy generate() of transformers: time_torch_generation.py CACHE PROMPT THREADS BACKEND

CACHE is dynamic or static, and BACKEND is eager, inductor or tegula.
The model generates three times, and the last counts.
"""

import json
import sys
import time
import zlib

import torch
import transformers

from time_generation import NEW_TOKENS, peak_megabytes, prompt_of

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(cache: str, prompt_length: int, threads: int, backend: str) -> None:
    torch.set_num_threads(threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32).eval()
    if backend != "eager":
        model.forward = torch.compile(model.forward, backend=backend)
    prompt = torch.from_numpy(prompt_of(prompt_length))[None]
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        tokens = model.generate(prompt, do_sample=False, cache_implementation=cache, **lengths)
        seconds.append(time.perf_counter() - start)
    checksum = zlib.crc32(tokens.numpy().tobytes())
    print(json.dumps({"first": seconds[0], "seconds": seconds[-1], "peak_mb": peak_megabytes(), "tokens": checksum}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
