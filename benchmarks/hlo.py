"""Counting the kernels of an optimised XLA program, and the bytes that they read and write."""

import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_KERNELS = ("fusion", "custom-call", "copy", "sort")


class Counts(NamedTuple):
    """Totals over some kernels."""

    kernels: int
    bytes_moved: int


class _Instruction(NamedTuple):
    opcode: str
    bytes_moved: int
    callees: list[str]


def count_kernels(text: str, loop_only: bool = False) -> Counts:
    """Counts fusions, custom calls, sorts and copies, and the whole size of their operands and results.

    A loop's body counts once, and a conditional counts as its largest branch.

    Args:
        text: The HLO of a compiled program.
        loop_only: Whether to count only the body of the entry computation's largest loop.
    """
    matches = _COMPUTATION.findall(text)
    computations = {name: _parse_instructions(body) for _, name, body in matches}
    entry = next(name for is_entry, name, _ in matches if is_entry)

    def count_instruction(instruction: _Instruction) -> Counts:
        if instruction.opcode in _KERNELS:
            return Counts(1, instruction.bytes_moved)
        return max(map(count_computation, instruction.callees), default=Counts(0, 0))

    def count_computation(name: str) -> Counts:
        return Counts(*map(sum, zip(*map(count_instruction, computations[name]), strict=True)))

    if loop_only:
        return max(count_instruction(each) for each in computations[entry] if each.opcode == "while")
    return count_computation(entry)


def _parse_instructions(body: str) -> list[_Instruction]:
    matches = _INSTRUCTION.findall(body)
    sizes = {name: _count_bytes(shape) for name, shape, *_ in matches}
    instructions = []
    for name, _, opcode, operands, attributes in matches:
        operand_bytes = sum(sizes.get(operand, 0) for operand in re.findall(r"%([\w.-]+)", operands))
        callees = re.findall(r"%([\w.-]+)", attributes) if opcode in ("while", "conditional", "call") else []
        instructions.append(_Instruction(opcode, sizes[name] + operand_bytes, callees))
    return instructions


def _count_bytes(shape: str) -> int:
    arrays = _ARRAY.findall(shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(",")))) for bits, sizes in arrays
    )
