import numpy as np

from lowasc.audit import audit
from tests.lowasc.audit.builders import Tflite, dense_tflite


def test_a_hybrid_model_is_named(tmp_path):
    model = dense_tflite(np.ones((4, 8), np.int8), activations="FLOAT32").save(tmp_path / "a.tflite")
    assert audit(model).size_bytes == 32
    assert "hybrid" in audit(model).notes[0]


def test_uint8_is_named_and_its_zero_is_the_zero_point(tmp_path):
    weights = np.uint8([[128, 128, 128, 0], [1, 2, 3, 128]])
    verdict = audit(dense_tflite(weights, activations="UINT8", zero_point=128).save(tmp_path / "a.tflite"))
    assert (verdict.parameters, verdict.nonzero_parameters) == (8, 4)
    assert "uint8" in verdict.notes[0]


def test_shared_and_shape_constants_count_as_nessi_does_not(tmp_path):
    file = dense_tflite(np.ones((8, 8), np.int8))
    twin = file.tensor((8, 8), "INT8", buffer=1)
    second = file.operator(
        "FULLY_CONNECTED", [2, twin, file.constant(np.ones(8, np.int64), zero_point=0)], file.tensor((1, 8))
    )
    file.operator("PAD", [second, file.constant(np.ones((5, 2), np.int32))], file.tensor((1, 10)))
    verdict = audit(file.save(tmp_path / "a.tflite"), rules="dcase2023")
    assert (verdict.parameters, verdict.size_bytes, verdict.macs) == (72, 128, 128)
    assert verdict.official.size_bytes == 2 * 64 + 64 + 40


def test_frames_moved_into_a_free_batch_axis_are_counted(tmp_path):
    file = Tflite()
    source = file.tensor((1, 50, 4), shapeSignature=[-1, 50, 4])
    frames = file.tensor((1, 4), shapeSignature=[-1, 4])
    file.operator("RESHAPE", [source, file.constant(np.int32([-1, 4]))], frames)
    output = file.tensor((1, 3), shapeSignature=[-1, 3])
    file.operator("FULLY_CONNECTED", [frames, file.constant(np.ones((3, 4), np.float32)), -1], output)
    assert audit(file.save(tmp_path / "a.tflite")).macs == 50 * 12
    file.graph.tensors[0].shapeSignature = [-1, -1, 4]
    assert audit(file.save(tmp_path / "a.tflite")).macs is None


def test_weights_in_a_loop_count_and_its_macs_are_unknown(tmp_path):
    file = Tflite()
    file.operator(
        "WHILE", [file.tensor((1, 4))], file.tensor((1, 4)), "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2
    )
    file.start_graph()
    file.operator("LESS", [file.tensor((), "INT32"), file.constant(np.int32(9))], file.tensor((), "BOOL"))
    file.start_graph()
    file.operator(
        "FULLY_CONNECTED", [file.tensor((1, 4)), file.constant(np.ones((4, 4), np.float32))], file.tensor((1, 4))
    )
    verdict = audit(file.save(tmp_path / "a.tflite"))
    assert (verdict.parameters, verdict.macs) == (16, None)


def test_variables_are_in_ram_throughout(tmp_path):
    file = dense_tflite(np.ones((4, 8), np.int8))
    plain = audit(file.save(tmp_path / "a.tflite")).ram_bytes
    file.tensor((1, 100), "INT16", isVariable=True)
    for _ in range(2):  # two handles of one variable
        handle = file.operator("VAR_HANDLE", [], file.tensor((), "RESOURCE"), "VarHandleOptions", sharedName="ring")
        file.operator("READ_VARIABLE", [handle], file.tensor((1, 30), "INT8"))
    file.graph.outputs = [2]
    assert audit(file.save(tmp_path / "a.tflite")).ram_bytes == plain + 200 + 30


def test_a_dilation_spelt_with_the_batch_has_its_macs(tmp_path):
    file = Tflite()

    def free(*shape):
        return file.tensor((1, *shape), shapeSignature=[-1, *shape])

    source, block, none = free(1, 12, 3), file.constant(np.int32([1, 2])), file.constant(np.zeros((2, 2), np.int32))
    phases = file.operator("SPACE_TO_BATCH_ND", [source, block, none], free(1, 6, 3))
    maps = file.operator("CONV_2D", [phases, file.constant(np.ones((4, 1, 2, 3), np.float32)), -1], free(1, 5, 4))
    joined = file.operator("BATCH_TO_SPACE_ND", [maps, block, none], free(1, 10, 4))
    file.operator("FULLY_CONNECTED", [joined, file.constant(np.ones((2, 4), np.float32)), -1], free(1, 10, 2))
    assert audit(file.save(tmp_path / "a.tflite")).macs == 10 * 24 + 10 * 8
