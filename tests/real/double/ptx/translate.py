"""Turns the PTX of real/cuda/launch.cu into C++, in which each kernel is a function of one thread.

Usage: translate.py FILE.ptx FILE.cpp. Anything that it does not know is an error.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

import instructions
from instructions import UnknownError

HEADER = re.compile(r"\.(?:version [\d.]+|target \w+|address_size 64)")
TABLE = re.compile(r"\.global \.align \d+ \.b8 (\w+)\[(\d+)\] = (\{[\d, ]*\});")
FUNCTION = re.compile(
    r"(?:\.visible )?\.(entry|func)\s+(\([^)]*\))?\s*(\w+)\s*\(([^)]*)\)\s*"
    r"(?:\.maxntid (\d+)[, 1]*\s*)?(;|\{.*?^\})",
    re.MULTILINE | re.DOTALL,
)
VARIABLE = re.compile(r"\.(local|param) (?:\.align \d+ )?\.[usbf](\d+)\s+(\w+)(?:\[(\d+)\])?")


def size_of(variable: re.Match[str]) -> int:
    return int(variable[2]) // 8 * int(variable[4] or 1)


def registers(names: str) -> str:
    many = re.fullmatch(r"(%\w+)<(\d+)>", names)
    each = [f"{many[1]}{i}" for i in range(int(many[2]))] if many else instructions.items(names)
    return f"Word {','.join('R_' + name.lstrip('%') for name in each)};"


def statement(text: str) -> str:
    if found := re.fullmatch(r"\.reg \.\w+\s+(.*)", text):
        return registers(found[1])
    if found := VARIABLE.fullmatch(text):
        # A function has one array for all of its local memory.
        depot = f"auto& depot={found[3]};" if found[1] == "local" else ""
        return f"alignas(16) char {found[3]}[{size_of(found)}];{depot}"
    if text == '.pragma "nounroll"':
        return ""
    if found := re.fullmatch(r"call\.uni\s+\((\w+)\),\s*(\w+),\s*\(([\w\s,]+)\)", text):
        return f"{found[2]}({','.join([found[1], *instructions.items(found[3])])});"
    if found := re.fullmatch(r"@(!?)(%\w+)\s+(.*)", text, re.DOTALL):
        return f"if({found[1]}{instructions.get(found[2], 'pred')}){{{statement(found[3])}}}"
    opcode, *rest = text.split(maxsplit=1)
    operands = re.findall(r"\{[^}]*\}|[^,\s][^,]*", "".join(rest))
    return instructions.translate(opcode, [operand.strip() for operand in operands])


def function(name: str, parameters: list[re.Match[str]], body: str) -> list[str]:
    lines = [f"static void {name}({','.join(f'const void* {one[3]}' for one in parameters)})"]
    if body == ";":
        return [*lines, ";"]
    lines.append("{Word carry=0;")
    for piece in re.findall(r"\s*([{}]|\$\w+:|[^;]+;)", body):
        if piece[0] in "{}$":
            lines.append(piece.lstrip("$").replace(":", ":;"))
        else:
            lines.append(statement(piece[:-1].strip()))
    return [*lines, "}"]


def entry(name: str, parameters: list[re.Match[str]], most_threads: str | None) -> str:
    kernel = re.search(r"for_each_indexINS\d*_(\w+?E)EEv", name)
    if not kernel or not most_threads:
        raise UnknownError(f"unknown kind of kernel {name}")
    sizes = ",".join(str(size_of(one)) for one in parameters)
    return f'{{"{kernel[1]}",{name},{most_threads},{{{sizes}}}}}'


def translate(ptx: str) -> str:
    ptx = re.sub(r"//.*", "", ptx)
    if rest := HEADER.sub("", TABLE.sub("", FUNCTION.sub("", ptx))).strip():
        raise UnknownError(f"unknown directive {rest.splitlines()[0]}")
    lines = ['#include "tests/real/double/ptx/thread.hpp"']
    lines.append("namespace shardcheck::test_double::ptx {")
    tables, entries = [], []
    for name, size, values in TABLE.findall(ptx):
        lines.append(f"alignas(16) static const unsigned char {name}[{size}]={values};")
        tables.append(f"{{Word({name}),{size}}}")
    for kind, result, name, given, most_threads, body in FUNCTION.findall(ptx):
        parameters = list(VARIABLE.finditer(result + given))
        lines += function(name, parameters, body)
        if kind == "entry":
            entries.append(entry(name, parameters, most_threads))
    lines.append(f"const std::vector<Range> tables{{{','.join(tables)}}};")
    lines.append(f"const std::vector<Entry> entries{{{','.join(entries)}}};")
    return "\n".join([*lines, "}", ""])


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    try:
        target.write_text(translate(source.read_text()))
    except UnknownError as error:
        sys.exit(f"{source}: {error}; teach it to {Path(__file__).parent}")
