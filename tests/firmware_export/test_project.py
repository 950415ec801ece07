"""A generated project, built as its users build it."""

import json
import re
import subprocess
from functools import cache

import numpy as np
import pytest

from firmware_export.errors import InputError
from firmware_export.graph import read_graph
from firmware_export.metadata import Metadata
from firmware_export.project.events import EventOptions
from firmware_export.project.files import make_project
from firmware_export.project.running import run_audio, run_events
from firmware_export.project.self_test import trial_inputs
from firmware_export.run import RunError, Workload, build
from firmware_export.run.program import STRICT_FLAGS
from firmware_export.targets import CORES, TARGETS
from lowasc.features import Normalisation, describe_input, front_end_named
from tests.firmware_export.audio.projects import noise
from tests.firmware_export.graphs import ARM_TOOLS, Model, run_micro

CLASSES = ('say "hi" */ \\', "café ??/", "Cafe", "<b>%s\n7", "{{ p }}", "犬")
FRONT_END = front_end_named("board8", clip_seconds=0.2)


def network_file():
    model = Model(seed=1)
    x = model.conv(model.input((1, 8, 10, 1)), 8, activation="RELU")
    return model.output(model.dense(model.pool(x, "MAX", (2, 2)), len(CLASSES), flatten=True)).to_bytes()


def project_for(*, front_end=FRONT_END, classes=CLASSES, **options):
    scaling = Normalisation(np.full((1, 8), -3, np.float32), np.full((1, 8), 2, np.float32))
    inputs = (describe_input(front_end, scaling),) if front_end else ()
    return make_project(read_graph(network_file()), Metadata(classes, 2, inputs), **options)


@cache
def listener_for(target):
    return project_for(target=target, decision_seconds=0.04, gate_db=-50, microphone="rate=48000,format=s32")


def write(project, folder):
    for path, text in project.files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    return folder


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    assert b"warning" not in done.stderr, done.stderr.decode()
    return done.stdout.decode()


def c_files(project):
    return {path[4:]: text for path, text in project.files.items() if path.startswith("src/")}


def self_test_report(sources, machine, state="model_state"):
    body = "model_self_test(state, (model_self_test_report *)output);"
    with build(sources, machine, sanitize=True, strict=True) as program:
        return program.run(Workload("model.h", state, body, 0, 0, 16), np.zeros((1, 1), np.uint8))[0].view("u4")[0]


@pytest.fixture(scope="module")
def project():
    return project_for(target="cortex-m4", events=EventOptions(0.2))


def test_make_builds_the_example_which_names_clip_after_clip(require_tools, project, tmp_path):
    require_tools("make")
    assert "passed: 0 of 19" in call("make", "-C", write(project, tmp_path), "all", "test")
    pcm = noise(1, 3 * FRONT_END.clip_samples + 100)
    with build(project.sources) as program:
        run = run_audio(program, project.application, pcm)
    lines = [
        f"{CLASSES[label]}\t{row[label]:.3f}\n" for label, row in zip(*run.labels, *run.probabilities, strict=True)
    ]
    assert len(lines) == 3
    assert call(tmp_path / "build/host/example", input=pcm.tobytes()) == "".join(lines)
    first = CLASSES[run.labels[0, 0]]
    heard = call(tmp_path / "build/host/listener", input=pcm.tobytes())
    assert (f"0.20\tstart\t{first}\n" in heard, heard.count("\tstart\t")) == (True, heard.count("\tend\t"))


def test_make_rebuilds_the_library_for_another_processor(require_tools, project, tmp_path):
    require_tools("make", *ARM_TOOLS)
    write(project, tmp_path)
    for processor, architecture in (("cortex-m4", "v7E-M"), ("cortex-m33", "v8-M.mainline")):
        call("make", "-C", tmp_path, "library", "CROSS=arm-none-eabi-", f"CPU=-mcpu={processor}")
        attributes = call("arm-none-eabi-readelf", "-A", tmp_path / "build/arm-none-eabi/libmodel.a")
        assert attributes.count(f"Tag_CPU_arch: {architecture}") == 3


def test_two_models_link_into_one_cpp_program_through_cmake(require_tools, project, tmp_path):
    require_tools("cmake", "g++")
    write(project, tmp_path / "first model")
    write(project_for(prefix="other", front_end=None, classes=()), tmp_path / "second")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        project(app C CXX)
        add_compile_options({" ".join(STRICT_FLAGS)})
        add_subdirectory("first model")
        add_subdirectory(second)
        add_executable(app main.cpp)
        target_link_libraries(app PRIVATE model other)""")
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "model.h"
        #include "other.h"
        static_assert(MODEL_LABEL_SAY_HI == 0 && MODEL_LABEL_CAFEn2 == 2, "labels follow the classes");
        int main() {
            static model_state first; model_self_test_report first_report;
            static other_network_state second; other_self_test_report second_report;
            for (const char *name : model_class_names) std::printf("%s|", name);
            return !(model_self_test(&first, &first_report) && other_self_test(&second, &second_report));
        }""")
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    call("cmake", "--build", tmp_path / "build")
    assert call(tmp_path / "build/app") == "|".join(CLASSES) + "|"


@pytest.mark.parametrize("kind", ["features", "classes", "tensors"])
def test_the_examples_for_other_inputs_give_the_runtime_s_answer(tmp_path, kind):
    front_end = front_end_named("logmel8-harmonic", clip_seconds=0.2) if kind == "features" else None
    project = project_for(front_end=front_end, classes=() if kind == "tensors" else CLASSES, self_test=False)
    port = project.application.network.inputs[0]
    stored = trial_inputs(port)[1]
    expected = run_micro(network_file(), [stored[None]])[0].ravel()
    pushed = port.split(stored)
    if front_end:
        pushed = ((pushed.astype(int) - port.zero_point) * port.scale * 2 - 3).astype(np.float32)
    write(project, tmp_path)
    sources = [*tmp_path.glob("src/*.c"), tmp_path / "examples/example.c"]
    call("cc", "-std=c99", *STRICT_FLAGS, "-I", tmp_path / "src", *sources, "-o", tmp_path / "example")
    printed = call(tmp_path / "example", input=pushed.tobytes())
    assert printed.startswith(" ".join(map(str, expected)) if kind == "tensors" else CLASSES[expected.argmax()] + "\t")


@pytest.mark.parametrize(
    "compiler",
    [
        "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32",
        "riscv64-unknown-elf-gcc -march=rv32imafc -mabi=ilp32f",
        "arm-none-eabi-gcc -mcpu=cortex-m0plus",
        "arm-none-eabi-gcc -mcpu=cortex-m7 -mfloat-abi=hard -O0",
        "arm-none-eabi-gcc -mcpu=cortex-m33 -mfloat-abi=soft -Os",
    ],
)
def test_other_processors_compile_it_with_no_library(require_tools, project, tmp_path, compiler):
    program, *flags = compiler.split()
    require_tools(program)
    write(project if "m7" in compiler or "m33" in compiler else project_for(self_test=False), tmp_path)
    sources = tmp_path.glob("src/*.c")
    call(program, "-std=c99", "-O2", "-ffreestanding", *STRICT_FLAGS, *flags, "-r", "-nostdlib", *sources, cwd=tmp_path)
    needed = call(program.replace("gcc", "nm"), "-uj", tmp_path / "a.out").split()
    assert {name for name in needed if not name.startswith("__")} <= {"memcpy", "memmove", "memset"}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("language", ["c", "c++"])
def test_it_compiles_as_c_and_cpp_with_no_cast_that_could_misalign(require_tools, tmp_path, target, language):
    compiler = [CORES[target].toolchain.prefix + "gcc", *CORES[target].flags] if target in CORES else ["gcc"]
    require_tools(compiler[0])
    write(listener_for(target), tmp_path)
    flags = "-Wall", "-Wextra", "-Wcast-align=strict", "-ffreestanding", "-fsyntax-only"
    call(*compiler, "-x", language, *flags, *tmp_path.glob("src/*.c"))


def test_the_weights_go_in_a_named_section_and_the_checksum_notices_one_bit(require_tools, tmp_path):
    require_tools("objdump")
    project = project_for(weights_section=".qspi", self_test=False)
    call("cc", "-O2", "-c", write(project, tmp_path) / "src/model_network.c", cwd=tmp_path)
    size = re.search(r"\.qspi +(\w+)", call("objdump", "-h", tmp_path / "model_network.o"))[1]
    assert int(size, 16) >= project.application.network.constant_bytes
    flipped = re.sub(r"(weights_\d+\[.*\n *)(-?\d+)", r"\1\2 ^ 1", project.sources["model_network.c"], count=1)
    job, verdicts = Workload("model.h", "int", "*output = model_weights_intact();", 0, 0, 1), []
    for sources in (project.sources, project.sources | {"model_network.c": flipped}):
        with build(sources) as program:
            verdicts += program.run(job, np.zeros((1, 1), np.uint8))[0].ravel().tolist()
    assert verdicts == [1, 0]


@pytest.mark.parametrize("machine", ["host", "cortex-m4", "cortex-m55"])
def test_the_self_test_passes_and_times_itself(require_tools, project, machine):
    require_tools(*ARM_TOOLS if machine != "host" else ())
    sources = c_files(project_for(target=machine) if machine == "cortex-m55" else project)
    if machine == "host":  # the boards run the code for the DWT, whose counter QEMU leaves at 0
        counter = "#include <stdint.h>\nuint32_t ticks(void) { static uint32_t now = 0xFFFFFFF0; return now += 5; }"
        sources["ticks.c"] = counter
        sources["model_self_test.c"] = "#define MODEL_CYCLE_COUNTER ticks\n" + sources["model_self_test.c"]
    timings = [5 * 11, 5 * 25] if machine == "host" else [0, 0]  # 10 steps and the finish; 25 pieces
    assert self_test_report(sources, machine).tolist() == [19, 0, *timings]


def test_the_self_test_holds_the_runtime_s_outputs_and_notices_a_fault(project):
    sources = c_files(project)
    stored = sources["model_self_test.c"].partition("expected_0[] = {")[2].partition("}")[0]
    expected = run_micro(network_file(), [trial_inputs(project.application.network.inputs[0])])[0]
    assert json.loads(f"[{stored.replace('f', '').rstrip().rstrip(',')}]") == expected.ravel().tolist()
    sources["model.c"] = sources["model.c"].replace("scale * weighted_sum", "64 * scale * weighted_sum")
    assert self_test_report(sources, "host")[1] > 0


def saturated_project():
    """Whatever its layers do, a bias far above them makes the first class certain."""
    model = Model(seed=2)
    x = model.dense(model.conv(model.input((1, 8, 10, 1)), 4), 3, flatten=True)
    lead = model.tensor((1, 3), scale=1.0, zero_point=0, data=[20, 0, 0])
    logits = model.binary("ADD", x, lead, scale=0.125, zero_point=-80)
    return make_project(read_graph(model.output(model.unary("SOFTMAX", logits)).to_bytes()), Metadata(()))


def test_the_self_test_notices_a_damaged_layer_behind_a_saturated_softmax():
    sources = c_files(saturated_project())
    arrays = re.findall(r"int8_t weights_\d+\[.*?= \{(.*?)\};", sources["model_network.c"], re.DOTALL)
    assert len(arrays) == 2
    for damaged in (None, *arrays):
        network = sources["model_network.c"].replace(damaged or "0", "0")
        wrong = self_test_report(sources | {"model_network.c": network}, "host", "model_network_state")[1]
        assert (wrong > 0) == bool(damaged)


def test_the_credit_and_the_model_s_identity_are_in_the_project():
    credit = "Sounds by A. B. */ \\\n??/ under https://example.org/by/3.0/*"
    project = make_project(read_graph(network_file()), Metadata((), credit=credit), model_hash="ab", self_test=False)
    assert all("Sounds by A. B." in project.files[name] for name in ("README.md", "src/model.h"))
    body = "copy_bytes(output, model_hash, 2); copy_bytes(output + 2, model_generator, 8);"
    with build(project.sources, strict=True) as program:
        records, _ = program.run(Workload("model.h", "int", body, 0, 0, 10), np.zeros((1, 1), np.uint8))
    assert records.tobytes() == b"ablowasc 0"


def test_events_are_smoothed_held_off_and_ended_with_the_stream():
    options = EventOptions(0.5, {CLASSES[1]: 0.9, CLASSES[2]: 2}, smooth_seconds=0.4, hold_off_seconds=0.6)
    project = project_for(events=options, self_test=False)
    probabilities = np.zeros((12, len(CLASSES)))
    probabilities[:, 0] = [0.9, 0, 0.8, 0.6, 0.2, 1, 1, 1, 0, 0, 0, 0]  # a blip, an event, and one too soon after it
    probabilities[6:, 1:3] = 0.9375
    with build(project.sources, sanitize=True, strict=True) as program:
        events = run_events(program, project.application, probabilities)
    assert events[["label", "start", "end"]].tolist() == [(0, 3, 4), (0, 7, 9), (1, 7, 12)]
    np.testing.assert_allclose(events["peak"], [0.7, 1, 0.9375], rtol=1e-6)


def test_it_runs_in_exactly_the_ram_reported(require_tools):
    """The M55 faults as soon as its stack passes a limit, and the harness guards both ends of the state."""
    require_tools(*ARM_TOOLS)
    project, pcm = project_for(target="cortex-m55", self_test=False), noise(1, FRONT_END.clip_samples)
    with build(project.sources, "cortex-m55") as program:
        memory = run_audio(program, project.application, pcm).costs.memory

        def run_within(stack):
            body = f"""char *top; const int16_t *samples = (const int16_t *)input; size_t count = {pcm.size};
                __asm__ volatile("mov %0, sp" : "=r"(top));
                __asm__ volatile("msr msplim, %0" : : "r"(top - {stack}));
                model_init(state);
                output[0] = model_push_audio(state, &samples, &count, (model_result *)(output + 8));
                __asm__ volatile("msr msplim, %0" : : "r"(0));"""
            return program.run(Workload("model.h", "model_state", body, 0, 0, 64), pcm.view(np.uint8))[0][0, 0]

        assert memory.static == 0
        assert run_within(memory.stack) == 1
        with pytest.raises(RunError):
            run_within(16)


def test_the_arduino_library_has_its_layout_and_its_sketch_runs(require_tools, tmp_path):
    require_tools("g++")
    write(project_for(layout="arduino", prefix="scenes"), tmp_path)
    assert json.loads((tmp_path / "library.json").read_text())["name"] == "scenes"
    properties = dict(line.split("=") for line in (tmp_path / "library.properties").read_text().splitlines())
    assert properties.keys() >= {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"}
    (tmp_path / "board.cpp").write_text("""
        #include <iostream>
        struct {  // a mock of Arduino's serial port, on the standard streams
            void begin(long) {}
            explicit operator bool() { return true; }
            template <class T> void print(T value) { std::cout << value; }
            template <class T> void println(T value) { std::cout << value << "\\n"; }
            int available() { return std::cin.peek() < 0 ? 0 : 63; }
            size_t readBytes(char *to, size_t count) { return std::cin.read(to, count).gcount(); }
        } Serial;
        #include "examples/scenes_example/scenes_example.ino"
        int main() { for (setup(); Serial.available(); ) loop(); }""")
    call("cc", "-c", *tmp_path.glob("src/*.c"), cwd=tmp_path)
    call("g++", "-Isrc", "board.cpp", *tmp_path.glob("*.o"), cwd=tmp_path)
    printed = call(tmp_path / "a.out", input=noise(2 * FRONT_END.clip_samples).tobytes())
    assert printed.startswith("self-test passed")
    assert printed.count("\t") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ("a", "b")}, "not one score for each of 2 classes"),
        ({"front_end": front_end_named("board8", clip_seconds=1)}, "does not fit features"),
        ({"front_end": None, "gain_db": 6}, "need audio input"),
        ({"gain_db": float("nan")}, "beyond the limit"),
        ({"events": EventOptions(thresholds={"cat": 0.5})}, "threshold for 'cat'"),
        ({"weights_section": '")))'}, "the section"),
        ({"decision_seconds": 0}, r"every 0\.003125 to"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        project_for(**options)
