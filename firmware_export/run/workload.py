"""What to run, and what a run found."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Workload:
    """C that turns one record of input into one of output, through a project's own interface."""

    header: str  # the file to include
    state_type: str
    # Statements that use `state`, `input` and `output` (both byte pointers), with `PUSHED();` after each push.
    body: str
    pushes: int
    piece_bytes: int  # what a caller has to hold besides the state: the piece of input that it pushes at a time
    output_bytes: int
    layers: tuple[str, ...] = ()
    profile_flags: tuple[str, ...] = ()  # make the sources call `enter_layer` with an index into `layers`
    outside_layers: str = "(between layers)"  # the profile's name for all other code
    warm_up_pushes: int = 0  # the first pushes, which are left out of the counts
    preparation: str = ""  # statements on `state` that run once, before the first record, and are not counted
    readout: str = ""  # statements on `state` and `output` that follow each record, and are not counted

    def source(self, input_bytes: int) -> str:
        return f"""#include "{self.header}"
#define WORKLOAD_INPUT_BYTES {input_bytes}u
#define WORKLOAD_OUTPUT_BYTES {self.output_bytes}u
typedef {self.state_type} workload_state;

static inline void copy_bytes(unsigned char *to, const void *from, unsigned count)
{{
    for (unsigned index = 0; index < count; index++) {{
        to[index] = ((const unsigned char *)from)[index];
    }}
}}

static inline void prepare_workload(workload_state *state)
{{
    (void)state;
{self.preparation}
}}

static inline void read_out(workload_state *state, unsigned char *output)
{{
    (void)state, (void)output;
{self.readout}
}}

static __attribute__((noinline))
void run_workload(workload_state *state, const unsigned char *input, unsigned char *output)
{{
{self.body}
}}
"""


@dataclass(frozen=True)
class LayerProfile:
    """One layer's part of a run."""

    name: str
    instructions: int
    cycles: int | None
    wait_cycles: int | None = None


@dataclass(frozen=True)
class Memory:
    """All the RAM that a caller needs, in bytes."""

    state: int
    static: int
    stack: int
    piece: int

    @property
    def total(self) -> int:
        return self.state + self.static + self.stack + self.piece


@dataclass(frozen=True)
class Costs:
    """The costs of the first record. Counts are None on the host, and cycles on a core without prices."""

    memory: Memory
    flash_bytes: int
    instructions: int | None = None
    cycles: int | None = None  # by the core's prices and the model of flash
    costliest_push: int | None = None  # instructions; the call that finishes a clip counts as a push
    layers: tuple[LayerProfile, ...] = ()
    wait_cycles: int | None = None  # the part of `cycles` that waits for flash
    costliest_push_cycles: int | None = None

    @property
    def ram_bytes(self) -> int:
        return self.memory.total


Records = NDArray[np.uint8]  # (records, bytes)
