"""`tegula compile`: its arguments, its files, and the header as C and C++ programs use it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from command import SCALE, USAGE, call, refusal, save_identity, save_model
from harness import UNSUPPORTED
from library import ERROR_ARGUMENT, ERROR_EXTENT, OK, STRICT, output_of, run_c

pytestmark = pytest.mark.usefixtures("own_folder")

COMPILERS = [("cc", "-xc", *STRICT, "-Wconversion"), ("c++", "-xc++", "-std=c++11", *STRICT[1:], "-pie", "-fPIE")]
ROWS = ("--shape", "x=1..4x3")


def program(body, *names):
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    spaces = "".join(
        f"static char {name}_space[{name}_WORKSPACE_BYTES] __attribute__((aligned(64)));\n" for name in names
    )
    system = "".join(f"#include <{name}.h>\n" for name in ("errno", "limits", "math", "stdio", "stdlib"))
    return f"{system}{includes}{includes}{spaces}int main(void) {{ {body} return 0; }}\n"


def numbers(text):
    return [float(word) for word in text.split()]


@pytest.mark.parametrize("compiler", COMPILERS, ids=["c", "c++"])
def test_two_libraries_in_one_program_with_no_tools_to_make_them(compiler):
    folder = "new folder/é"
    for name, shape in ("Scale", "x=2x3"), ("in", "x=1..4x3"):
        made = call(
            "compile", save_model(SCALE), "--shape", shape, "--name", name, "-o", folder, environment={"PATH": ""}
        )
        assert made.stdout == f"Wrote {folder}/lib{name}.a and {folder}/{name}.h\n"
    assert sorted(path.name for path in Path(folder).iterdir()) == ["Scale.h", "in.h", "libScale.a", "libin.a"]
    body = """
        const float x[Scale_x_ELEMENTS] = {1, 2, 3, 4, 5, 6}, factor[] = {1, 10, 100};
        const int shape[Scale_y_RANK] = Scale_y_SHAPE;
        float y[Scale_y_ELEMENTS], z[in_y_ELEMENTS] = {0};
        if (Scale_run(x, factor, y, Scale_space, NULL) != Scale_OK) return 1;
        if (in_run(y + 3, factor, z, 1, in_space, NULL) != in_OK) return 2;
        printf("%g %g %g %d %d", y[1], z[2], z[3], shape[0], shape[1]);
        printf(" %d %d %d", in_rows_MIN, in_rows_MAX, in_y_ELEMENTS);"""
    printed = run_c(program(body, "Scale", "in"), "-I", folder, "-L", folder, "-lScale", "-lin", compiler=compiler)
    assert numbers(printed) == [20, 60000, 0, 2, 3, 1, 4, 12]


def test_the_header_gives_shapes_for_any_extents():
    model = save_model("""
        windows (float[1, 1, n] x, float[m] z) => (float[1, 1, ?] y, float[?] head, float[?] both, float total) {
            y = MaxPool<kernel_shape = [3], strides = [2]>(x)
            zero = Constant<value_ints = [0]>()
            five = Constant<value_ints = [5]>()
            head = Slice(z, zero, five)
            both = Concat<axis = 0>(z, head)
            total = ReduceSum<keepdims = 0>(z)
        }""")
    call("compile", model, "--shape", "x=1x1x3..12", "--shape", "z=2..9", "--name", "w")
    body = """
        int64_t shape[w_y_RANK];
        (void)w_space;
        for (int64_t n = w_n_MIN, m = w_m_MIN; m <= w_m_MAX; ++n, ++m) {
          const int64_t count = w_y_shape(n, m, shape);
          printf("%d %d ", (int)count, (int)shape[2]);
          printf("%d %d ", (int)w_both_shape(n, m, NULL), (int)w_total_shape(n, m, NULL));
        }
        printf("%d %d", w_y_ELEMENTS, w_both_ELEMENTS);"""
    expected = [x for m in range(2, 10) for x in (m // 2, m // 2, m + min(m, 5), 1)]
    for compiler in COMPILERS:
        assert numbers(run_c(program(body, "w"), compiler=compiler)) == [*expected, 5, 14]


def test_wrong_pointers_are_errors_that_write_nothing():
    call("compile", save_model(SCALE), *ROWS, "--name", "s")
    calls = {
        "NULL, x, y, 1, s_space": ERROR_ARGUMENT,
        "x, x, NULL, 1, s_space": ERROR_ARGUMENT,
        "x, x, y, 1, NULL": ERROR_ARGUMENT,
        "x, x, y, 1, s_space + 16": ERROR_ARGUMENT,
        "(float *)((uintptr_t)x + 1), x, y, 1, s_space": ERROR_ARGUMENT,
        "y, x, y + 2, 1, s_space": ERROR_ARGUMENT,
        "(float *)(uintptr_t)s_space, x, y, 1, s_space": ERROR_ARGUMENT,
        "x, x, y, INT64_MIN, s_space": ERROR_EXTENT,
        "x, x, y, 5, s_space": ERROR_EXTENT,
    }
    body = "float x[6] = {1, 2, 3}, y[6] = {0};"
    body += "".join(f'printf("%d ", s_run({arguments}, NULL));' for arguments in calls)
    body += 'printf("%g ", y[2]); printf("%d ", s_run(x, x, x + 3, 1, s_space, NULL)); printf("%g", x[5]);'
    assert numbers(run_c(program(body, "s"), "libs.a")) == [*calls.values(), 0, OK, 9]


def test_a_run_keeps_subnormal_numbers_and_its_callers_mode():
    """Linking with -ffast-math makes a program flush them to zero."""
    call("compile", save_model(SCALE), *ROWS, "--name", "s")
    body = """
        const float x[3] = {1e-30f};
        volatile float factor[3] = {1e-10f};
        union { float numbers[3]; int32_t bits; } ours, callers;
        if (s_run(x, (const float *)factor, ours.numbers, 1, s_space, NULL) != s_OK) return 1;
        callers.numbers[0] = x[0] * factor[0];
        printf("%d %d", (int)ours.bits, (int)callers.bits);"""
    exact = np.float32(1e-30) * np.float32(1e-10)
    assert numbers(run_c(program(body, "s"), "libs.a", "-ffast-math")) == [exact.view(np.int32), 0]


def test_runs_with_their_own_workspaces_overlap_in_a_shared_library():
    call("compile", save_model(SCALE), "--shape", "x=1..20000x3", "--name", "s", "--threads", "2")
    source = """
        #include <stdio.h>
        #include "s.h"
        static void run(void *context, int count, void (*work)(void *), void *job) {
          (void)context;
          #pragma omp parallel num_threads(count)
          work(job);
        }
        static char workspace[2][s_WORKSPACE_BYTES] __attribute__((aligned(64)));
        static float x[s_x_ELEMENTS], y[2][s_y_ELEMENTS];
        int main(void) {
          const s_threads threads = {2, run, NULL, NULL};
          int wrong = 0;
          for (int i = 0; i < s_x_ELEMENTS; ++i) x[i] = (float)i;
          #pragma omp parallel for num_threads(2) reduction(+ : wrong)
          for (int caller = 0; caller < 2; ++caller)
            for (int rows = 19900 - caller * 7000, round = 0; round < 100; ++round, ++rows) {
              const float scale = (float)(round + caller), factor[] = {scale, scale, scale};
              wrong += s_run(x, factor, y[caller], rows, workspace[caller], &threads);
              for (int i = 0; i < rows * 3; ++i) wrong += y[caller][i] != x[i] * scale;
            }
          printf("%d", wrong);
          return 0;
        }"""
    output_of("cc", "-shared", "-nostdlib", "-Wl,-z,defs,-z,text,--fatal-warnings,-u,s_run", "libs.a", "-o", "s.so")
    assert run_c(source, "-fopenmp", "./s.so") == "0"


def test_names_from_a_model_stay_text():
    names = ["int", "class", "workspace", "threads", "a */ b", "/* c", "what??/", "two\nlines", "back\\", "a.b", "a_b"]
    names += [
        "a b",
        "a_b_2",
        "é",
        "名",
        "EOF",
        "NULL",
        "errno",
        "OK",
        "ERROR",
        "run",
        "0",
        "__x",
        "%s{}",
        "a=b",
        "x" * 9000,
    ]
    names += ['\n#error "code"\n', "*\\\n/", "\u202e", "*//*"]
    model = onnx.load(save_identity({name: np.zeros(1, np.int32) for name in names}))
    model.graph.input[names.index("a=b")].type.tensor_type.shape.dim[0].dim_param = "n */ ??/\n"
    onnx.save(model, "model.onnx")
    call("compile", "model.onnx", "--shape", "a=b=1..2", "--name", "out")
    assert all(" " <= character <= "~" for character in Path("out.h").read_text().replace("\n", ""))
    count = len(names)
    body = f"int32_t x[] = {{{', '.join(map(str, range(count)))}}}, y[{count}];"
    pointers = ", ".join(f"{array} + {n}" for array in "xy" for n in range(count))
    body += f"if (out_run({pointers}, 1, out_space, NULL) != out_OK) return 1;"
    body += f'for (int i = 0; i < {count}; ++i) printf("%d ", y[i]);'
    for compiler in COMPILERS:
        assert numbers(run_c(program(body, "out"), "libout.a", compiler=compiler)) == list(range(count))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ((), 1, "rows needs a value or a range: give its shape, as in --shape x=1..8x3"),
        (("--shape", "y=1x3"), 1, "'y', which is not one of [x, factor]"),
        (("--shape", "x=3"), 1, "'x' is [rows, 3], so it cannot have the shape [3]"),
        (("--shape", "x=1x1..3"), 1, "cannot have the shape [1, 1..3]"),
        (("--shape", "x=1..999999999999999x3"), 1, "between 0 and 2^48"),
        (("--shape", "x=1..99999999999999x3"), 1, "too wide"),
        *((("--shape", text), USAGE, f"got '{text}'") for text in ("x", "x=4..1x3", "x=1..x3", "x=1...4x3", "x=-1x3")),
        ((*ROWS, *ROWS), USAGE, "twice"),
        ((*ROWS, "--target", "riscv64-linux-gnu"), 1, "x86_64 or aarch64"),
        *(
            ((*ROWS, "--target", each), 1, each)
            for each in ("aarch64-apple-darwin", "x86_64-linux-gnux32", "aarch64-linx")
        ),
        ((*ROWS, "--target", "aarch64-linux-gnu", "--cpu", "haswell"), 1, "no processor 'haswell'"),
        ((*ROWS, "--device", "interp"), 1, "runs on a cpu"),
        ((*ROWS, "--threads", "5000"), 1, "from 1 to 1024"),
    ],
)
def test_refusals_write_nothing(flags, status, message):
    assert message in refusal("compile", save_model(SCALE), "--name", "s", "-o", "out", *flags, status=status)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["", "9lives", "my-model", "a b", "../up", "é", "__x", "_X"])
def test_the_name_must_be_an_identifier(name):
    assert "C identifier" in refusal("compile", save_model(SCALE), *ROWS, "--name", name, status=USAGE)


def test_extents_of_one_name_must_agree():
    model = save_model("add (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    message = refusal("compile", model, "--shape", "a=1..4", "--shape", "b=1..5", "--name", "s")
    assert "n was already given as 1..4" in message


def test_ranges_that_no_guard_allows():
    model = save_model("add (float[n] a, float[m] b) => (float[?] y) { y = Add(a, b) }")
    assert "broadcast" in refusal("compile", model, "--shape", "a=2..4", "--shape", "b=5..6", "--name", "s")


def test_shapes_that_depend_on_data_are_refused():
    model = save_model("find (float[4] x) => (int64[1, ?] y) { y = NonZero(x) }")
    assert "NonZero" in refusal("compile", model, "--name", "s", status=UNSUPPORTED)


def test_a_failure_leaves_earlier_files_and_the_same_model_gives_the_same():
    def contents():
        return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}

    command = ("compile", save_model(SCALE), "--name", "s", "-o", "out")
    call(*command, *ROWS)
    first = contents()
    call(*command, *ROWS)
    assert contents() == first
    Path("out/s.h").unlink()
    Path("out/s.h").mkdir()
    assert "s.h" in refusal(*command, "--shape", "x=9x3")
    assert contents() == {"libs.a": first["libs.a"]}
    assert len(list(Path("out").iterdir())) == 2
