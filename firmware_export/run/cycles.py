"""The price of each instruction of a program in cycles, from its disassembly."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from firmware_export.targets import Prices

_LINE = re.compile(r"^ *([0-9a-f]+):\t([a-z][a-z0-9]*)\S*\t?([^@;\n]*)", re.MULTILINE)
_CONDITION = "(?:eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_LOAD = "ldr(?:s?[bh])?|vldr|l[bh]u?|lw"  # Thumb's and RISC-V's
_STORE = "str[bh]?|s[bhw]"
_MULTIPLE = "v?(?:ldm|stm|push|pop).*"
_FLOAT_ARITHMETIC = "v(?:add|sub|n?mul|div|sqrt|fn?m[as]|n?ml[as]|cvt[btr]?)"


class Price(NamedTuple):
    address: int
    cycles: int  # after the instruction before it in memory
    after_jump: int  # the cycles as the target of a branch
    conditional: bool  # whether an IT instruction governs it


def price_instructions(disassembly: str, prices: Prices) -> Iterator[Price]:
    """From the output of `objdump -d --no-show-raw-insn`. What a taken branch adds is left to the run."""
    loaded = computed = None  # the register that the instruction before has loaded, or has given a float result
    governed = 0
    for address, mnemonic, operands in _LINE.findall(disassembly):
        registers = re.findall(r"\w+", operands)
        alone = cycles = _price_alone(mnemonic, operands, prices)
        if _is(_LOAD, mnemonic) and alone == prices.load and loaded and loaded not in registers[1:]:
            cycles = prices.pipelined_load
        # The FPU's result takes a cycle longer if the next instruction reads it.
        cycles += computed in (registers if _is("vstr|vcmpe?", mnemonic) else registers[1:])
        yield Price(int(address, 16), cycles, alone, governed > 0)
        governed = len(mnemonic) - 1 if _is("it[te]*", mnemonic) else governed - 1
        loaded = registers[0] if _is(_LOAD, mnemonic) else None
        computed = registers[0] if _is(_FLOAT_ARITHMETIC, mnemonic) else None


@cache
def _is(names: str, mnemonic: str) -> bool:
    return bool(re.fullmatch(f"(?:{names}){_CONDITION}", mnemonic))


def _price_alone(mnemonic: str, operands: str, prices: Prices) -> int:
    if _is(_MULTIPLE, mnemonic):
        return 1 + _words_moved(operands)
    if _is("vldr|vstr", mnemonic) and operands.startswith("d"):
        return 3
    if _is("vmov", mnemonic) and operands.count(",") > 1:  # two core registers
        return 2
    table = {_LOAD: prices.load, _STORE: prices.store, **prices.others}
    return next((price for names, price in table.items() if _is(names, mnemonic)), 1)


def _words_moved(operands: str) -> int:
    words = 0
    for item in operands.partition("{")[2].partition("}")[0].split(", "):
        span = re.fullmatch(r"[rsd](\d+)-[rsd](\d+)", item)
        words += (int(span[2]) - int(span[1]) + 1 if span else 1) * (2 if item.startswith("d") else 1)
    return words
