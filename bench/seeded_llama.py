"""Saves a model of Llama-3.2-1B's shape with seeded weights, as a Hugging Face folder: seeded_llama.py FOLDER

The weights use all of f32's bits, so no runtime can store them in fewer without a loss.
"""

import sys

import torch
import transformers

# GenAI's builder wants a tokeniser, though the benchmark uses none.
TOKENISER = "HuggingFaceTB/SmolLM2-135M-Instruct"

CONFIG = transformers.LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    tie_word_embeddings=True,
)

if __name__ == "__main__":
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(CONFIG).save_pretrained(sys.argv[1])
    transformers.AutoTokenizer.from_pretrained(TOKENISER).save_pretrained(sys.argv[1])
