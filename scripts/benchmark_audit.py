"""Time `lowasc audit` beside scripts that load a model through TensorFlow, and check its counts against others.

Needs the public models and the extra `keras`. Writes reports/benchmark_audit.md.
"""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from reporting import PUBLIC_DATA, best_time, hardware, markdown_table, write_report

from lowasc.audit import audit

REPEATS = 2
MODELS = PUBLIC_DATA / "models"
TIMED = (
    "mlperf-tiny/vww_96_int8.tflite",
    "other/silero_vad_16k_op15.onnx",
    "dcase2020/hu_smallfcnn.hdf5",
    "mlperf-tiny/pretrainedResnet.h5",
)
# Each only loads the model. TensorFlow cannot read ONNX, so that script is the least that any route through it costs.
THROUGH_TENSORFLOW = {
    ".tflite": "import sys, tensorflow as tf; tf.lite.Interpreter(sys.argv[1]).get_tensor_details()",
    ".onnx": "import sys, tensorflow, onnx; onnx.load(sys.argv[1])",
    ".h5": "import sys, tensorflow as tf; tf.keras.models.load_model(sys.argv[1], compile=False).get_weights()",
    ".hdf5": "import sys, tf_keras; tf_keras.models.load_model(sys.argv[1], compile=False).get_weights()",
}

WITHOUT_TENSORFLOW = {
    ".tflite": "import sys, ai_edge_litert.interpreter as rt; rt.Interpreter(sys.argv[1]).get_tensor_details()",
    ".onnx": "import sys, onnx; onnx.load(sys.argv[1])",
    **dict.fromkeys((".h5", ".hdf5"), "import sys, h5py; h5py.File(sys.argv[1]).visit(lambda name: None)"),
}

Count = tuple[str, Sequence[np.ndarray], int | None]  # the method, the weights, and the MACs


def count_tflite(path: Path) -> Count:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    tensors = {details["index"]: details for details in interpreter.get_tensor_details()}
    operators = interpreter._get_ops_details()
    constants = {index for operator in operators for index in operator["inputs"] if index >= 0}
    constants -= {index for operator in operators for index in operator["outputs"]}
    constants -= {details["index"] for details in interpreter.get_input_details()}
    shapes = {
        i
        for i in constants
        if tensors[i]["dtype"] == np.int32 and not tensors[i]["quantization_parameters"]["scales"].size
    }
    macs = 0
    for operator in operators:
        if operator["op_name"] in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            kernel, output = tensors[operator["inputs"][1]]["shape"], tensors[operator["outputs"][0]]["shape"]
            macs += math.prod(kernel.tolist()) * math.prod(output[:-1].tolist())
    return "LiteRT's interpreter", [interpreter.get_tensor(index) for index in constants - shapes], macs


def count_keras(path: Path) -> Count:
    import h5py
    import keras
    import tf_keras

    if "weights" in path.stem:
        with h5py.File(path) as file:
            groups = [file[name] for name in file.attrs["layer_names"]]
            return (
                "the file's own list",
                [group[name][()] for group in groups for name in group.attrs["weight_names"]],
                None,
            )
    model = (keras if path.suffix == ".keras" else tf_keras).models.load_model(path, compile=False)
    calls = [(layer, node) for layer in model.layers if hasattr(layer, "kernel") for node in layer._inbound_nodes]
    outputs = [keras.tree.flatten(node.output_tensors)[0].shape for _, node in calls]
    macs = sum(
        math.prod((*layer.kernel.shape, *output[1:-1])) for (layer, _), output in zip(calls, outputs, strict=True)
    )
    return "Keras", model.get_weights(), macs


def count_onnx(path: Path) -> Count:
    import onnx

    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return "onnx's float initialisers", [array for array in arrays if array.dtype.kind == "f"], None


def count_torch(path: Path) -> Count:
    import torch

    state = torch.load(path, map_location="cpu", weights_only=True)["net"]
    return "torch's float tensors", [tensor.numpy() for tensor in state.values() if tensor.is_floating_point()], None


def count_rows() -> Iterable[list[object]]:
    counters = {".tflite": count_tflite, ".onnx": count_onnx, ".pth": count_torch}
    for path in sorted(MODELS.glob("*/*")):
        if path.suffix == ".txt":
            continue
        method, weights, macs = counters.get(path.suffix, count_keras)(path)
        verdict = audit(path)
        size = sum(np.count_nonzero(array) * array.itemsize for array in weights)
        pairs = (
            (verdict.parameters, sum(array.size for array in weights)),
            (verdict.size_bytes, size),
            (verdict.macs, macs),
        )
        figures = ["" if figure is None else f"{figure:,}" for pair in pairs for figure in pair]
        yield [path.name, *figures, method, "yes" if all(theirs in (ours, None) for ours, theirs in pairs) else "NO"]


def seconds(*command: object) -> float:
    """The least wall-clock time."""

    def run() -> None:
        done = subprocess.run(list(map(str, command)), capture_output=True)
        if done.returncode > ("audit" in command):  # an audit that is over budget exits with 1
            raise RuntimeError(done.stderr.decode())

    return best_time(run, REPEATS)


def write_large_model(path: Path) -> Path:
    from onnx import TensorProto, helper, numpy_helper, save

    generator = np.random.default_rng(0)
    weights = [numpy_helper.from_array(generator.random((512, 512), np.float32), f"w{n}") for n in range(100)]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(100)]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 512))] for name in ("x0", "x100"))
    save(helper.make_model(helper.make_graph(nodes, "synthetic", *ends, weights)), path)
    return path


def measure() -> Iterable[tuple[str, float, float, float, float]]:
    """Each file's name and megabytes, and the seconds of the audit, and of loading it with and without TensorFlow."""
    with tempfile.TemporaryDirectory() as folder:
        for path in [*(MODELS / name for name in TIMED), write_large_model(Path(folder) / "synthetic.onnx")]:
            ours = seconds(sys.executable, "-m", "lowasc", "audit", path)
            peers = (scripts[path.suffix] for scripts in (THROUGH_TENSORFLOW, WITHOUT_TENSORFLOW))
            heavy, light = (seconds(sys.executable, "-c", script, path) for script in peers)
            yield path.name, path.stat().st_size / 1e6, ours, heavy, light


def main() -> None:
    rows, importing = list(measure()), seconds(sys.executable, "-c", "import tensorflow")
    name, _, ours, heavy, light = sorted(rows, key=lambda row: row[3] / row[2])[len(rows) // 2]
    times = markdown_table(
        ["Model", "MB", "`lowasc audit`, s", "Loading through TensorFlow, s", "Ratio", "Loading without it, s"],
        ([row[0], *(f"{value:.2f}" for value in row[1:4]), f"{row[3] / row[2]:.1f}x", f"{row[4]:.2f}"] for row in rows),
    )
    load = os.getloadavg()[1]
    header = ["Model", "Parameters", "Other count", "Non-zero bytes", "Other count", "MACs", "Other count"]
    counts = markdown_table([*header, "Counted through", "Equal"], count_rows())
    write_report(
        "benchmark_audit",
        f"""
# The auditor's speed and counts

Made by `python scripts/benchmark_audit.py` on {hardware()}.

## Speed

In the median row, {name}, the whole audit takes {ours:.2f} s: **{heavy / ours:.1f}x** less than a script that only
loads the file through TensorFlow, as the organisers' tools do. That gain is nearly all TensorFlow's import, which took
{importing:.2f} s in a run of its own; the script took {heavy:.2f} s.
Opening the same file with its format's own light library, and counting
nothing, takes {light:.2f} s.

Each time is the best of {REPEATS} on the wall clock, at a load average of {load:.1f}.
TensorFlow cannot read ONNX, so there the script imports it and calls `onnx.load`.
The light libraries are LiteRT, onnx and h5py.

{times}

## Counts

Each public model under the 2021 rules, beside a count through the format's own framework that shares no code with the
auditor. An empty cell is a figure that the file does not determine, or that the other count does not give.

{counts}
""",
    )


if __name__ == "__main__":
    main()
