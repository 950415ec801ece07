"""Keeps other people's converters quiet, and out of the caller's state."""

import io
import logging
import os
import random
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np

from lowasc.errors import InputError
from lowasc.io.quiet import descriptors_muted

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@contextmanager
def converting(source: object) -> Iterator[None]:
    """Run other people's converters: hide their chatter, undo their global settings, and name their failures."""
    chatter = io.StringIO()
    try:
        with _state_restored(), descriptors_muted(), redirect_stdout(chatter), redirect_stderr(chatter):
            yield
    except InputError:
        raise
    except Exception as error:
        cause = _COLOURS.sub("", str(error)) or type(error).__name__
        raise InputError(f"{source}: cannot be converted: {' '.join(cause.split())[:400]}") from error


@contextmanager
def _state_restored() -> Iterator[None]:
    """TensorFlow and its libraries seed the global generators, add log handlers and edit the environment."""
    python_state, numpy_state, depth = random.getstate(), np.random.get_state(), sys.getrecursionlimit()
    handlers, environment = logging.root.handlers[:], dict(os.environ)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        sys.setrecursionlimit(depth)
        logging.root.handlers[:] = handlers
        for name in os.environ.keys() - environment:
            del os.environ[name]
        os.environ.update(environment)
