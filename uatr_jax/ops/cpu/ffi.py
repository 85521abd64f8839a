"""XLA's foreign function interface, as xla/ffi/api/c_api.h lays it out, in 64-bit words.

That layout is a stable C ABI: later versions only add fields at the ends. Each structure starts
with its size in bytes, which the handler checks before it reads any further.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    address_of,
    at,
    instruction,
    intrinsic,
    kernel,
    load_some,
    splat,
    stack,
    store_some,
)

WORDS = types.CPointer(types.int64)
_WORD = ir.IntType(64)

# XLA_FFI_CallFrame.
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS = 1, 2, 3, 9, 14
# XLA_FFI_Api, XLA_FFI_Metadata_Extension, XLA_FFI_Metadata and XLA_FFI_Buffer.
_SCHEDULE, _THREAD_COUNT, _METADATA, _VERSION, _TRAITS, _DATA = 17, 18, 3, 3, 4, 3
# Where structures lie inside others, which then depend on their exact sizes.
_OPERAND_LIST, _RESULT_LIST, _OWN_VERSION = 5, 10, 2
_LIST_BYTES, _VERSION_BYTES = 40, 24
# The least sizes of the others: as far as the last field that is used.
_FRAME_BYTES, _API_BYTES = 8 * (_RESULTS + 1), 8 * (_THREAD_COUNT + 1)
_BUFFER_BYTES, _EXTENSION_BYTES, _METADATA_BYTES = 8 * (_DATA + 1), 24, 8 * _TRAITS + 4
# A job, which the threads of one call share.
_FRAME, _TASKS, _KERNEL, _TAKEN, _DONE, _HOLDERS, _JOB_WORDS = 0, 1, 2, 8, 16, 17, 18


class Header(NamedTuple):
    """The start of a call's first operand. The kernel's own plan follows."""

    kernel: int
    tasks: int
    summed: int
    results: int
    parts: int
    part_floats: int
    divisor: int
    epsilon: int
    """The bits of the float that a norm adds to its variance."""


_HEADER_FIELDS = len(Header._fields)


def _pointer_to(element: types.Type, llvm_element: ir.Type) -> Any:
    convert = instruction(types.CPointer(element))
    return convert(lambda builder, address: builder.inttoptr(address, llvm_element.as_pointer()))


words = _pointer_to(types.int64, _WORD)
floats = _pointer_to(types.float32, ir.FloatType())
integers = _pointer_to(types.int32, ir.IntType(32))


@intrinsic(prefer_literal=True)
def widened(_context: Any, pointer: types.Type, count: types.IntegerLiteral) -> Any:
    """The first `count` 32-bit integers at `pointer`, as a tuple of words."""
    result = types.UniTuple(types.int64, count.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        places = (builder.gep(values[0], [_WORD(index)]) for index in range(result.count))
        fields = [builder.sext(builder.load(place), _WORD) for place in places]
        return context.make_tuple(builder, result, fields)

    return result(pointer, count), generate


@instruction(types.int64)
def _add_atomically(builder: ir.IRBuilder, job: ir.Value, field: ir.Value, step: ir.Value) -> Any:
    return builder.atomic_rmw("add", builder.gep(job, [field]), step, "acq_rel")


@instruction(types.int64)
def _invoke(builder: ir.IRBuilder, function: ir.Value, arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(_WORD, [arguments.type])
    return builder.call(builder.inttoptr(function, signature.as_pointer()), [arguments])


@instruction(types.none)
def _run(builder: ir.IRBuilder, function: ir.Value, frame: ir.Value, task: ir.Value) -> None:
    signature = ir.FunctionType(ir.VoidType(), [frame.type, _WORD])
    builder.call(builder.inttoptr(function, signature.as_pointer()), [frame, task])


def _address_of_symbol(name: str) -> Any:
    """Linked by name, since an address could not be cached."""
    unknown = ir.FunctionType(ir.VoidType(), [])
    return instruction(types.int64)(
        lambda builder: builder.ptrtoint(
            cgutils.get_or_insert_function(builder.module, unknown, name), _WORD
        )
    )


ADDRESSES, ASSIST, REFUSED = "uatr_jax_kernel_addresses", "uatr_jax_assist", "uatr_jax_refused"
_addresses, _assist_address, _refused = map(_address_of_symbol, (ADDRESSES, ASSIST, REFUSED))
_malloc: Any = types.ExternalFunction("malloc", WORDS(types.int64))
_free = types.ExternalFunction("free", types.none(WORDS))
_yield = types.ExternalFunction("sched_yield", types.int32())


@kernel
def operand_address(frame: Pointer, index: int) -> int:
    """They are numbered from the one after the header."""
    return words(words(frame[_OPERANDS])[index + 1])[_DATA]


@kernel
def operand(frame: Pointer, index: int) -> Pointer:
    return floats(operand_address(frame, index))


@kernel
def result(frame: Pointer, index: int) -> Pointer:
    return floats(words(words(frame[_RESULTS])[index])[_DATA])


@kernel
def plan_start(frame: Pointer) -> Pointer:
    return at(integers(operand_address(frame, -1)), _HEADER_FIELDS)


@kernel
def epsilon(frame: Pointer) -> float:
    return operand(frame, -1)[_HEADER_FIELDS - 1]


@kernel
def allocate(count: int) -> Pointer:
    """Scratch floats on a cache line's boundary, with the way back for `release` before them."""
    block = address_of(_malloc(4 * count + 128))
    start = (block + 72) // 64 * 64
    words(start)[-1] = block
    return floats(start)


@kernel
def release(scratch: Pointer) -> None:
    _free(words(words(address_of(scratch))[-1]))


@kernel
def _is_query(frame: Pointer) -> bool:
    """XLA first calls a handler to ask for its version."""
    return frame[_EXTENSION] != 0 and integers(frame[_EXTENSION])[2] == 1


@kernel
def _has_known_layout(frame: Pointer) -> bool:
    if frame[0] < _FRAME_BYTES:
        return False
    if _is_query(frame):
        extension = words(frame[_EXTENSION])
        return (
            extension[0] >= _EXTENSION_BYTES and words(extension[_METADATA])[0] >= _METADATA_BYTES
        )
    api = words(frame[_API])
    return (
        frame[_OPERAND_LIST] == _LIST_BYTES
        and frame[_RESULT_LIST] == _LIST_BYTES
        and api[0] >= _API_BYTES
        and api[_OWN_VERSION] == _VERSION_BYTES
        and integers(address_of(at(api, _OWN_VERSION + 2)))[0] == 0  # The major version.
        and words(words(frame[_OPERANDS])[0])[0] >= _BUFFER_BYTES
    )


@kernel
def _answer_query(frame: Pointer) -> None:
    metadata = words(words(frame[_EXTENSION])[_METADATA])
    metadata[_VERSION - 2], metadata[_VERSION - 1] = _VERSION_BYTES, 0
    metadata[_VERSION], metadata[_TRAITS] = 3 << 32, 0  # 0.3, the version described above.


@kernel
def _ask_pool(frame: Pointer, request: int, first: int, second: int) -> bool:
    arguments = stack(frame[0], 5)
    arguments[0], arguments[1], arguments[2] = 40, 0, frame[_CONTEXT]
    arguments[3], arguments[4] = first, second
    return _invoke(words(frame[_API])[request], arguments) == 0


@kernel
def _let_go(job: Pointer) -> None:
    if _add_atomically(job, _HOLDERS, -1) == 1:
        _free(job)


@kernel
def _work(job: Pointer) -> None:
    task = _add_atomically(job, _TAKEN, 1)
    while task < job[_TASKS]:
        _run(job[_KERNEL], words(job[_FRAME]), task)
        _add_atomically(job, _DONE, 1)
        task = _add_atomically(job, _TAKEN, 1)


def assist(job: Pointer) -> None:
    """May start after the call is over, so the last holder of the job frees it."""
    _work(job)
    _let_go(job)


@kernel
def _spread(frame: Pointer, function: int, tasks: int) -> None:
    """Shares the tasks among XLA's threads.

    The caller works too, and waits only for tasks that have begun, so a busy pool cannot block it.
    """
    threads = stack(tasks, 1)
    threads[0] = 1
    if tasks > 1:
        _ask_pool(frame, _THREAD_COUNT, address_of(threads), 0)
    job = _malloc(8 * _JOB_WORDS)
    job[_FRAME], job[_TASKS], job[_TAKEN], job[_DONE] = address_of(frame), tasks, 0, 0
    job[_KERNEL], job[_HOLDERS] = function, 1
    for _ in range(min(threads[0], tasks) - 1):
        _add_atomically(job, _HOLDERS, 1)
        if not _ask_pool(frame, _SCHEDULE, _assist_address(), address_of(job)):
            _let_go(job)
    _work(job)
    while _add_atomically(job, _DONE, 0) < tasks:
        _yield()
    _let_go(job)


@kernel
def _add_up(header: Header, partials: Pointer, total: Pointer) -> None:
    """In a fixed order, so that the result does not depend on the threads."""
    size = header.part_floats
    for start in range(0, size, LANES):
        value = splat(0.0)
        for part in range(header.parts):
            value = value + load_some(partials, part * size + start, size - start)
        store_some(total, start, size - start, value / splat(np.float32(header.divisor)))


def handle(frame: Pointer) -> int:
    """The one function that XLA calls. The self-test finds out if it refuses."""
    if not _has_known_layout(frame):
        words(_refused())[0] = 1
    elif _is_query(frame):
        _answer_query(frame)
    else:
        header = Header(*widened(integers(operand_address(frame, -1)), _HEADER_FIELDS))
        function = words(_addresses())[header.kernel]
        _run(function, frame, -1)
        _spread(frame, function, header.tasks)
        for index in range(header.results - header.summed, header.results):
            _add_up(header, result(frame, index), result(frame, index + header.summed))
    return 0
