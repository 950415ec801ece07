"""Decisions that slide over a long input equal TFLite Micro's on each window."""

import numpy as np
import pytest

from firmware_export import compile_network, read_graph, run_network
from firmware_export.errors import InputError
from tests.firmware_export.graphs import Model, assert_same, draw_inputs, run_micro
from tests.firmware_export.stateful_graphs import along, lstm

WINDOW, MARGIN = 50, 32  # frames


def classifier(padding, margin=0):
    """With a `margin`, it hears so many more frames on each side, and still pools over the window alone."""
    model = Model(1)
    x = model.conv(model.input((1, 12, WINDOW + 2 * margin, 1)), 8, (3, 5), stride=(1, 2), padding=padding)
    x = model.pool(x, "MAX", (2, 2))
    if padding == "SAME":
        x = model.binary("ADD", model.conv(x, "depthwise", dilation=(1, 2)), x)
    x = model.pool(model.conv(x, 8, activation="RELU", padding=padding), "AVERAGE", (1, 2))
    x = model.binary("MUL", model.conv(x, 12, (1, 2), padding=padding), model.constant((12,)))
    x = along(model, x, 2, margin // 8, x.shape[2] - margin // 8) if margin else x
    peaks = model.pool(x, "MAX", (1, x.shape[2]))
    return model.output(model.reduce("MEAN", x, [1, 2]), peaks, model.dense(x, 3, flatten=True))


def listen(model, frames, oracle, margin=0, time_axis=2):
    network = compile_network(read_graph(model.to_bytes()), time_axis=time_axis, slide=frames)
    sliding, (chunks,) = network.sliding, draw_inputs(network.inputs, 200 // network.sliding.interval)
    stream = np.concatenate(chunks, time_axis)
    starts = sliding.interval * np.arange(1, len(chunks) + 1) - sliding.reach
    whole = (starts >= margin) & (starts + sliding.window + margin <= stream.shape[time_axis])
    assert whole.sum() > 1
    windows = [
        stream.take(range(start - margin, start + sliding.window + margin), time_axis) for start in starts[whole]
    ]
    outputs = run_network(network, [chunks], sanitize=True).outputs
    assert_same([output[whole] for output in outputs], run_micro(oracle.to_bytes(), [np.stack(windows)]))
    return network


@pytest.mark.parametrize(("frames", "interval"), [(8, 8), (23, 24), (5, 4), (1, 1), (64, 64)])
def test_a_network_without_padding_slides_exactly(frames, interval):
    network = listen(classifier("VALID"), frames, classifier("VALID"))
    assert (network.sliding.interval, network.inputs[0].steps, network.sliding.exact) == (interval, interval, True)


@pytest.mark.parametrize("frames", [16, 2])
def test_padded_edges_hear_their_neighbours(frames):
    network = listen(classifier("SAME"), frames, classifier("SAME", MARGIN), MARGIN)
    assert not network.sliding.exact
    assert [cut[1:] for cut in network.sliding.cuts] == [(2, 8)]


def test_each_column_is_computed_once():
    graph = read_graph(classifier("SAME").to_bytes())
    clip, sliding = (compile_network(graph, time_axis=2, slide=frames) for frames in (None, 8))
    assert sliding.macs < 1.2 * clip.macs * 8 / WINDOW
    assert sliding.state_bytes < 2 * clip.state_bytes


def test_what_follows_a_summary_of_the_clip_is_repeated():
    model = Model(2)
    x = model.conv(model.input((1, 20, 4, 2)), 4, padding="VALID")
    x = model.conv(model.binary("MUL", x, model.reduce("MEAN", x, [1, 2])), 6)
    network = listen(model.output(model.reduce("REDUCE_MAX", x, [1])), 5, model, time_axis=1)
    assert network.sliding.exact
    assert 0.1 < network.sliding.shared < 0.5


def test_what_cannot_slide_is_refused():
    model = Model()
    graph = read_graph(model.output(lstm(model, model.input((1, 9, 4)), 4)).to_bytes())
    with pytest.raises(InputError, match="keeps state"):
        compile_network(graph, slide=3)
    with pytest.raises(InputError, match="time axes"):
        compile_network(read_graph(classifier("SAME").to_bytes()), time_axis=None, slide=3)
