"""Other people's files match their oracle, and the int8 ones beat TFLite Micro with CMSIS-NN in emulated counts."""

import pytest

from firmware_export import compile_network, read_graph, run_network
from scripts.firmware_peer import BASELINE, CNN2D_10, PEER, RECORDS, prune
from tests.firmware_export.graphs import check, draw_inputs, run_litert, with_float_weights


@pytest.mark.parametrize("name", PEER)
def test_int8_models(public_data, name, target):
    _, run = check((public_data / "models" / name).read_bytes(), target, cases=1, sanitize=False)
    peer, costs = PEER[name], run.costs
    if target == "cortex-m4":
        assert costs.instructions <= peer.m4_instructions / (1.7 if "ad01" in name else 2)
    if target == "cortex-m55":
        assert costs.instructions <= peer.m55_instructions / (1.3 if "ad01" in name else 2)
    if target != "portable":
        assert costs.flash_bytes <= peer.flash_bytes
        assert "ad01" in name or costs.ram_bytes <= peer.arena_bytes / (40 if name in (BASELINE, CNN2D_10) else 2.5)


@pytest.mark.parametrize("target", ["cortex-m4"], indirect=True)
@pytest.mark.parametrize(("name", "gain"), list(zip(RECORDS, (1.18, 1.38, 1.5, 0.9), strict=True)))
def test_modelled_cycles_against_the_records(public_data, target, name, gain):
    network = compile_network(read_graph(public_data / "models" / name), target=target)
    run = run_network(network, draw_inputs(network.inputs, 1), machine=target, cycles=True)
    assert run.costs.cycles * gain <= RECORDS[name]


@pytest.mark.parametrize("target", ["cortex-m4"], indirect=True)
def test_the_pruned_baseline(public_data, target):
    _, run = check(prune((public_data / "models" / BASELINE).read_bytes(), 0.8), target, cases=1)
    assert run.costs.flash_bytes <= 40_000
    assert run.costs.instructions <= PEER[BASELINE].m4_instructions


def test_a_model_with_float_ends(public_data):
    check((public_data / "models/dcase2022/baseline_model_task1.tflite").read_bytes())


@pytest.mark.parametrize(
    "name",
    [
        "random-weights/baseline_f32.tflite",
        "random-weights/baseline_f16.tflite",
        "random-weights/cnn2d_10_f16.tflite",
        "mlperf-tiny/pretrainedResnet.tflite",
        "mlperf-tiny/kws_ref_model_float32.tflite",
        "dcase2020/hu_smallfcnn_quantized.tflite",
    ],
)
def test_float_models(public_data, name):
    contents = (public_data / "models" / name).read_bytes()
    check(contents, oracle=run_litert, reference=with_float_weights(contents), cases=1, sanitize=False)
