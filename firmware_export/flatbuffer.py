"""A .tflite file as the schema's own objects, for editing, and back."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

BUFFER_ALIGNMENT = 16  # bytes; the schema demands it, and the Python flatbuffers library ignores that

EditableModel = Any  # schema.ModelT, which is untyped


def unpack_model(content: bytes) -> EditableModel:
    """Weights that lie after the flatbuffer, as those of large models do, are brought inside."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    return model


def pack_model(model: EditableModel) -> bytes:
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def add_buffer(model: EditableModel, content: bytes) -> int:
    buffer = schema.BufferT()
    buffer.data = np.frombuffer(content, np.uint8) if content else None
    model.buffers.append(buffer)
    return len(model.buffers) - 1


class _AligningBuilder(flatbuffers.Builder):
    def StartVector(self, elemSize: int, numElems: int, alignment: int) -> int:
        return super().StartVector(elemSize, numElems, BUFFER_ALIGNMENT if elemSize == 1 else alignment)
