"""What each PTX instruction does, as a C++ statement in the terms of thread.hpp.

An opcode must match a rule with all its modifiers, so that none is ever ignored. Barriers, atomics
and shared memory have no rule, since the double runs each thread alone to its end.

Every register is a 64-bit word. An instruction reads only as many bits as its type has.
"""

from __future__ import annotations

import re
from collections.abc import Callable

Rule = Callable[..., str]
RULES: list[tuple[re.Pattern[str], Rule]] = []

WHOLE = "[usb](?:8|16|32|64)"
REAL = "f32|f64"
ANY = f"{WHOLE}|{REAL}|pred"
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|"}
SIGNS |= {"xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
SPECIAL = {"%tid.x": "index", "%ntid.x": "block_size", "%ctaid.x": "block", "%nctaid.x": "blocks"}


class UnknownError(Exception):
    """PTX that has no translation."""


def translate(opcode: str, operands: list[str]) -> str:
    for pattern, write in RULES:
        if found := pattern.fullmatch(opcode):
            return write(operands, *found.groups())
    raise UnknownError(f"unknown instruction {opcode}")


def rule(pattern: str) -> Callable[[Rule], Rule]:
    """The function is given the operands, and then each group of the pattern."""

    def add(write: Rule) -> Rule:
        RULES.append((re.compile(pattern.replace(".", r"\.")), write))
        return write

    return add


def bits(kind: str) -> int:
    return 8 if kind == "pred" else int(kind[1:])


def c_type(kind: str) -> str:
    if kind[0] == "f":
        return "float" if kind == "f32" else "double"
    return f"{'' if kind[0] == 's' else 'u'}int{bits(kind)}_t"


def word(operand: str) -> str:
    if operand in SPECIAL:
        return f"thread.{SPECIAL[operand]}"
    if re.fullmatch(r"%\w+", operand):
        return f"R_{operand[1:]}"
    if re.fullmatch(r"0[fd][0-9A-F]+", operand):
        return f"0x{operand[2:]}UL"
    if re.fullmatch(r"-?(\d+|0x[0-9A-Fa-f]+)U?", operand):
        return f"{int(operand.rstrip('U'), 0) % 2**64}UL"
    if re.fullmatch(r"[A-Za-z_]\w*", operand):
        return f"Word({operand})"
    raise UnknownError(f"unknown operand {operand}")


def get(operand: str, kind: str) -> str:
    """Whole numbers are widened to 64 bits, with their sign if they have one."""
    if kind[0] == "f":
        return f"{kind}({word(operand)})"
    if kind == "pred":
        return f"({word(operand)}&1)"
    return f"{'int64_t' if kind[0] == 's' else 'Word'}({c_type(kind)}({word(operand)}))"


def put(operand: str, kind: str, value: str) -> str:
    return f"{word(operand)}={'word_of' if kind[0] == 'f' else c_type(kind)}({value});"


def inputs(operands: list[str], kind: str) -> list[str]:
    return [get(operand, kind) for operand in operands[1:]]


def items(operand: str) -> list[str]:
    return [item.strip() for item in operand.strip("{}").split(",")]


@rule("ret")
def _return(operands: list[str]) -> str:
    return "return;"


@rule("bra(?:.uni)?")
def _branch(operands: list[str]) -> str:
    return f"goto {operands[0].lstrip('$')};"


@rule(f"(ld|st).(global|global.nc|local|param)(?:.v[24])?.({WHOLE}|{REAL})")
def _access(operands: list[str], op: str, space: str, kind: str) -> str:
    place, registers = reversed(operands) if op == "ld" else operands
    base, _, offset = place.strip("[]").partition("+")
    start = f"{word(base)}+({offset or 0})"
    stored = c_type(kind if kind[0] == "s" else f"u{bits(kind)}")
    size = bits(kind) // 8
    total = size * len(items(registers))
    code = f"const Word at={start};"
    if space == "local":
        code += f"touch_local(at,{total},Word(depot),sizeof depot);"
    elif space != "param":
        code += f"{'read' if op == 'ld' else 'write'}_global(at,{total});"
    for index, register in enumerate(items(registers)):
        cell = f"*({stored}*)(at+{index * size})"
        code += f"{word(register)}={cell};" if op == "ld" else f"{cell}={word(register)};"
    return f"{{{code}}}"


@rule(f"(?:mov|cvta.to.global).({ANY})")
def _move(operands: list[str], kind: str) -> str:
    target, source = map(items, operands)
    part = bits(kind) // max(len(target), len(source))
    if len(source) > 1:
        parts = (f"{get(one, f'u{part}')}<<{i * part}" for i, one in enumerate(source))
        return f"{word(target[0])}={'|'.join(parts)};"
    return "".join(f"{word(one)}={word(source[0])}>>{i * part};" for i, one in enumerate(target))


@rule(f"selp.(?:{WHOLE}|{REAL})")
def _select(operands: list[str]) -> str:
    target, first, second = map(word, operands[:3])
    return f"{target}={get(operands[3], 'pred')}?{first}:{second};"


@rule(f"setp.(eq|ne|lt|le|gt|ge).({WHOLE})")
def _compare(operands: list[str], how: str, kind: str) -> str:
    return put(operands[0], "pred", SIGNS[how].join(inputs(operands, kind)))


@rule(f"setp.(?:(eq|ne|lt|le|gt|ge)(u?)|(nan|num)).({REAL})")
def _compare_reals(operands: list[str], how: str, or_nan: str, only: str, kind: str) -> str:
    a, b = inputs(operands, kind)
    has_nan = f"std::isunordered({a},{b})"
    if only:
        return put(operands[0], "pred", has_nan if only == "nan" else f"!{has_nan}")
    rest = f"||{has_nan}" if or_nan else f"&&!{has_nan}"
    return put(operands[0], "pred", f"{a}{SIGNS[how]}{b}{rest}")


@rule(f"cvt.({WHOLE}).({WHOLE})")
@rule("cvt.(f64).(f32)")
@rule(f"cvt.rn.({REAL}).({WHOLE}|f64)")
def _convert(operands: list[str], to: str, kind: str) -> str:
    return put(operands[0], to, f"{c_type(to)}({get(operands[1], kind)})")


@rule(f"cvt.(rni|rzi|rmi|rpi).({REAL}|s32|s64).({REAL})")
def _round(operands: list[str], mode: str, to: str, kind: str) -> str:
    function = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}[mode]
    whole = f"std::{function}({get(operands[1], kind)})"
    if to[0] == "f":
        return put(operands[0], to, f"{c_type(to)}({whole})")
    return put(operands[0], to, f"saturated({whole},{bits(kind)},{bits(to)})")


@rule("cvt.sat.f32.f32")
def _saturate(operands: list[str]) -> str:
    return put(operands[0], "f32", f"fminf(fmaxf({get(operands[1], 'f32')},0),1)")


# With no rounding mode, ptxas would be free to fuse these, so that form has no rule.
@rule(f"(add|sub|mul|div).rn.({REAL})")
def _arithmetic(operands: list[str], op: str, kind: str) -> str:
    return put(operands[0], kind, SIGNS[op].join(inputs(operands, kind)))


@rule(f"(fma|sqrt).rn.({REAL})")
def _function(operands: list[str], op: str, kind: str) -> str:
    return put(operands[0], kind, f"std::{op}({','.join(inputs(operands, kind))})")


@rule(f"(add|fma).(rz|rm).({REAL})")
def _directed(operands: list[str], op: str, mode: str, kind: str) -> str:
    terms = inputs(operands, kind)
    if op == "add":
        terms.insert(0, f"{c_type(kind)}(1)")
    direction = "FE_TOWARDZERO" if mode == "rz" else "FE_DOWNWARD"
    return put(operands[0], kind, f"directed_fma({direction},{','.join(terms)})")


@rule(f"rcp.rn.({REAL})")
def _reciprocal(operands: list[str], kind: str) -> str:
    return put(operands[0], kind, f"1/{get(operands[1], kind)}")


@rule(f"(abs|neg|copysign).({REAL})")
def _sign(operands: list[str], op: str, kind: str) -> str:
    sign = f"{1 << bits(kind) - 1}UL"
    target, first, *rest = map(word, operands)
    if op == "copysign":
        return f"{target}=({first}&{sign})|({rest[0]}&~{sign});"
    return f"{target}={first}{'^' if op == 'neg' else '&~'}{sign};"


@rule("(div|rcp|ex2).approx(.ftz)?.f32")
def _approximate(operands: list[str], op: str, flushes: str | None) -> str:
    flush = "flushed" if flushes else ""
    given = (f"{flush}({one})" for one in inputs(operands, "f32"))
    exact = {"div": "{}/{}", "rcp": "1/{}", "ex2": "exp2f({})"}[op].format(*given)
    return put(operands[0], "f32", f"approximate({flush}({exact}))")


# It reads and gives only the upper half of a double.
@rule("rcp.approx.ftz.f64")
def _gross_reciprocal(operands: list[str]) -> str:
    target, source = map(word, operands)
    return f"{target}=word_of(flushed(1/flushed(f64({source}>>32<<32))))>>32<<32;"


@rule(f"(add|sub|and|or|xor|mul(?=.lo))(?:.lo)?.({WHOLE}|pred)")
def _wrapping(operands: list[str], op: str, kind: str) -> str:
    return put(operands[0], kind, SIGNS[op].join(map(word, operands[1:])))


@rule(f"mad.lo.({WHOLE})")
def _multiply_add(operands: list[str], kind: str) -> str:
    return put(operands[0], kind, "{}*{}+{}".format(*map(word, operands[1:])))


@rule("(?:mul|mad).wide.([us](?:16|32))")
def _widening(operands: list[str], kind: str) -> str:
    product = "*".join(f"Word({one})" for one in inputs(operands[:3], kind))
    return f"{word(operands[0])}={'+'.join([product, *map(word, operands[3:])])};"


@rule("mul.hi.([us](?:16|32|64))")
def _upper_half(operands: list[str], kind: str) -> str:
    a, b = inputs(operands, kind)
    wide = "__int128_t" if kind[0] == "s" else "__uint128_t"
    return put(operands[0], kind, f"{wide}({a})*{b}>>{bits(kind)}")


@rule("(add|sub)(c?)()(.cc)?.u32")
@rule("(mad)(c?).(lo|hi)(.cc)?.u32")
def _carrying(operands: list[str], op: str, takes: str, half: str, gives: str | None) -> str:
    terms = inputs(operands, "u32")
    if op == "mad":
        terms[:2] = [f"Word(uint32_t({terms[0]}*{terms[1]}>>{32 if half == 'hi' else 0}))"]
    total = ("-" if op == "sub" else "+").join(terms + ["carry"] * bool(takes))
    carry = "carry=total>>32&1;" if gives else ""
    return f"{{const Word total={total};{put(operands[0], 'u32', 'total')}{carry}}}"


# A GPU does not trap on the two divisions that a CPU traps on.
@rule(f"(div|rem).({WHOLE})")
def _divide(operands: list[str], op: str, kind: str) -> str:
    a, b = inputs(operands, kind)
    result = f"Word({a}{SIGNS[op]}{b})"
    if kind[0] == "s":
        result = f"{b}==-1?{f'-Word({a})' if op == 'div' else '0'}:{result}"
    return put(operands[0], kind, f"{b}==0?~0UL:{result}")


@rule(f"(shl|shr).({WHOLE})")
def _shift(operands: list[str], op: str, kind: str) -> str:
    value, by = get(operands[1], kind), get(operands[2], "u32")
    beyond = f"{value}>>63" if kind[0] == "s" and op == "shr" else "0"
    shifted = f"{value}{'<<' if op == 'shl' else '>>'}{by}"
    return put(operands[0], kind, f"{by}>={bits(kind)}?{beyond}:{shifted}")


@rule("shf.l.wrap.b32")
def _funnel(operands: list[str]) -> str:
    low, high, by = inputs(operands, "u32")
    return put(operands[0], "u32", f"({high}<<32|{low})<<({by}&31)>>32")


@rule("bfe.(u32|u64)")
def _extract_field(operands: list[str], kind: str) -> str:
    start, length = inputs(operands[1:], "u8")
    field = f"({get(operands[1], kind)}&field({start},{length}))"
    return put(operands[0], kind, f"{field}>>({start}&63)")


@rule("bfi.(b32|b64)")
def _insert_field(operands: list[str], kind: str) -> str:
    part, whole = inputs(operands[:3], kind)
    start, length = inputs(operands[2:], "u8")
    mask = f"field({start},{length})"
    return put(operands[0], kind, f"({whole}&~{mask})|({part}<<({start}&63)&{mask})")


@rule(f"(neg|not|abs|max|min).({WHOLE}|pred)")
def _whole_function(operands: list[str], op: str, kind: str) -> str:
    forms = {"neg": "-Word({0})", "not": "~{0}", "abs": "{0}<0?-Word({0}):{0}"}
    forms |= {"max": "{0}>{1}?{0}:{1}", "min": "{0}<{1}?{0}:{1}"}
    return put(operands[0], kind, forms[op].format(*inputs(operands, kind)))


@rule("clz.(b32|b64)")
def _leading_zeros(operands: list[str], kind: str) -> str:
    return put(operands[0], "u32", f"std::countl_zero({c_type(kind)}({word(operands[1])}))")
