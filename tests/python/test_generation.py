"""A small decoder of the form that GenAI's builder gives, through each way to generate, against ONNX Runtime."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from command import USAGE, call_json, refusal
from harness import BINARIES, ROOT, Net, relative_error
from onnx import TensorProto, helper
from test_block_scaled import packed, quantised_matmul
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import tegula

WORDS, WIDTH, HEADS, GROUPS, SIZE, LAYERS = 258, 128, 4, 2, 32, 2
START, END = 256, 257
PASTS = [f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]


def decoder(is_quantised, window=-1):
    net = Net()

    def linear(x, depth, columns):
        if is_quantised:
            return quantised_matmul(net, x, depth, columns, 4, 32, accuracy_level=4)[0]
        return net.op("MatMul", x, net.random((depth, columns)) / np.float32(depth**0.5))

    def normalised(x):
        return net.op("SimplifiedLayerNormalization", x, net.random((WIDTH,)))

    totals = net.op("Sub", net.op("ReduceSum", "attention_mask", np.array([1]), keepdims=0), np.array([1]))
    longest = net.op("Gather", net.op("Shape", "attention_mask"), np.array(1))
    lengths = [net.op("Cast", each, to=TensorProto.INT32) for each in (totals, longest)]
    angles = np.outer(np.arange(2048), 100.0 ** -np.linspace(0, 1, SIZE // 2))
    tables = [net.constant(each(angles).astype(np.float32)) for each in (np.cos, np.sin)]
    table = packed(net.rng.integers(0, 16, (WORDS, WIDTH)), 4)
    x = net.op("com.microsoft.GatherBlockQuantized", table, "input_ids", net.random((WORDS, 4)) / 8, block_size=32)
    for layer in range(LAYERS):
        pair = slice(2 * layer, 2 * layer + 2)
        operands = (
            linear(normalised(x), WIDTH, (HEADS + 2 * GROUPS) * SIZE),
            None,
            None,
            *PASTS[pair],
            *lengths,
            *tables,
        )
        form = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1, "local_window_size": window}
        attended, *_ = net.op("com.microsoft.GroupQueryAttention", *operands, results=3, **form)
        net.nodes[-1].output[1:] = PRESENTS[pair]
        x = net.op("Add", x, linear(attended, WIDTH, WIDTH))
        h = normalised(x)
        gate = linear(h, WIDTH, 256)
        gated = net.op("Mul", net.op("Mul", gate, net.op("Sigmoid", gate)), linear(h, WIDTH, 256))
        x = net.op("Add", x, linear(gated, 256, WIDTH))
    linear(normalised(x), WIDTH, WORDS)
    net.nodes[-1].output[0] = "logits"
    shapes = {"input_ids": ["batch", "new"], "attention_mask": ["batch", "total"]}
    net.inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name, shape in shapes.items()]
    net.inputs += [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", GROUPS, "past", "size"]) for name in PASTS
    ]
    net.outputs = ["logits", *PRESENTS]
    return net.model()


class Conversation:
    def __init__(self, run):
        self.run, self.length = run, 0
        self.cache = dict.fromkeys(PASTS, np.zeros((1, GROUPS, 0, SIZE), np.float32))

    def logits(self, tokens):
        self.length += len(tokens)
        outputs = self.run(
            {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, self.length), int)} | self.cache
        )
        self.cache = {past: outputs[present] for past, present in zip(PASTS, PRESENTS, strict=True)}
        return outputs["logits"][0, -1]

    def answer(self, tokens, most=200, end=END):
        answer = [int(self.logits(tokens).argmax())]
        while len(answer) < most and answer[-1] != end:
            answer.append(int(self.logits(answer[-1:]).argmax()))
        return answer


def reference(source):
    session = onnxruntime.InferenceSession(source)
    return Conversation(lambda inputs: dict(zip(["logits", *PRESENTS], session.run(None, inputs), strict=True)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    onnx.save(decoder(False), folder / "model.onnx")
    tokenizer = Tokenizer(
        models.BPE({byte: at for at, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize(
    ("is_quantised", "window", "tolerance"), [(False, -1, 1e-5), (False, 9, 1e-5), (True, -1, 3e-2)]
)
def test_a_cache_grows_in_place_under_flash_attention(is_quantised, window, tolerance):
    source = decoder(is_quantised, window).SerializeToString()
    model = tegula.load(source)
    assert model.inputs[-1].shape == ("batch", GROUPS, "past", SIZE)
    assert sum(kernel.name == "flash_attention" for kernel in model.explain()) == LAYERS
    ours, theirs, addresses = Conversation(model.run), reference(source), set()
    for tokens in [list(range(20)), *([token] for token in range(100, 140)), [1, 2, 3]]:
        assert relative_error(ours.logits(tokens), theirs.logits(tokens)) < tolerance
        addresses.add(ours.cache[PASTS[0]].ctypes.data)
    assert len(addresses) == 1


def test_the_python_chat_loop(folder):
    lines = ["Hello there", "<|im_end|> stays text"]
    command = sys.executable, ROOT / "examples" / "chat.py", folder
    printed = subprocess.check_output(command, input="\n".join(lines).encode()).decode()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    conversation, unread, expected = reference(folder / "model.onnx"), [], ""
    for line in lines:
        question, opening, gap = (tokenizer.encode(text).ids for text in (f"user\n{line}", "assistant\n", "\n"))
        assert END not in question
        answer = conversation.answer([*unread, START, *question, END, *gap, START, *opening])
        unread = [answer[-1], *([] if answer[-1] == END else [END]), *gap]
        expected += tokenizer.decode(answer) + "\n"
    assert printed == expected


def test_the_cpp_chat_loop(folder):
    end = reference(folder / "model.onnx").answer([5, 6, 7], 12)[-1]
    conversation = reference(folder / "model.onnx")
    first = conversation.answer([5, 6, 7], end=end)
    second = conversation.answer([end, 8, 9], end=end)
    printed = subprocess.check_output([BINARIES / "chat", folder / "model.onnx", str(end)], input=b"5 6 7\n8 9\n")
    assert [list(map(int, line.split())) for line in printed.splitlines()] == [first, second]


def test_the_manual_shows_both_loops_and_each_is_short():
    page = (ROOT / "docs" / "how-to" / "generation.md").read_text()
    for name in ("chat.py", "chat/chat.cpp"):
        text = (ROOT / "examples" / name).read_text()
        assert text in page
        assert len(text.splitlines()) < 40


def test_the_manuals_batch_gives_each_sequence_the_tokens_that_it_gets_alone(folder):
    page = (ROOT / "docs" / "how-to" / "generation.md").read_text()
    names = {"np": np}
    exec(re.search(r"```python\n(def generate_together.*?)```", page, re.DOTALL)[1], names)
    prompts = [[3, 4, 5], list(range(40)), [9]]
    answers = names["generate_together"](tegula.load(folder / "model.onnx"), prompts, 10)
    assert answers.tolist() == [reference(folder / "model.onnx").answer(prompt, 10, None) for prompt in prompts]


def test_the_command_generates(folder):
    printed = call_json("bench", folder / "model.onnx", "--generate", 12, "--prompt", 30)
    assert printed["tokens"] == reference(folder / "model.onnx").answer(list(range(30)), 13, None)
    assert min(printed["prefill_tokens_per_second"], printed["decode_tokens_per_second"]) > 0
    assert "'input_ids'" in refusal("bench", ROOT / "examples" / "dense.onnx", "--generate")
    assert "--generate" in refusal("bench", folder / "model.onnx", "--prompt", 5, status=USAGE)


def test_only_a_table_stays_in_its_file(tmp_path):
    net = Net()
    table, weights = net.random((3000, 512)), net.random((512, 600))
    net.case("Add", net.op("MatMul", net.op("Gather", table, net.input(np.array([2999, 5]))), weights), np.float32(1))
    onnx.save(net.model(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.data")
    model = tegula.load(tmp_path / "model.onnx")
    sizes = re.findall(
        r"weights\.data\nSize: +(\d+) kB.*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text(), re.DOTALL
    )
    assert [(int(size), int(resident)) for size, resident in sizes] == [(6000, 0)]
    (tmp_path / "weights.data").unlink()
    (y,) = model.run(net.feeds).values()
    assert relative_error(y, table[[2999, 5]].astype(float) @ weights + 1) < 1e-6


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_weights_that_16_bits_hold_give_the_same_bits_as_any_others(cpu, dtype):
    def result(spoils):
        net = Net()
        weights = (net.random((700, 130)) ** 5).astype(dtype).astype(np.float32)
        weights[-1, -1] = 1 + 2**-20 if spoils else 1
        a = net.random((9, 700))
        net.case("MatMul", net.input(a, ["rows", 700]), weights)
        (y,) = cpu.run(net.model(), net.feeds)
        assert relative_error(y, a.astype(float) @ weights) < 1e-6
        return y

    assert np.array_equal(result(False)[:, :-1], result(True)[:, :-1])
