"""XLA's foreign function interface, as xla/ffi/api/c_api.h lays it out, in 64-bit words.

That layout is a stable C ABI: later versions only add fields at the ends.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from uatr_jax.kernels.simd import Pointer, address_of, instruction, intrinsic, kernel, stack

WORDS = types.CPointer(types.int64)
_WORD = ir.IntType(64)

# XLA_FFI_CallFrame.
_EXTENSION, _API, _CONTEXT, _OPERAND_COUNT, _OPERANDS, _RESULTS = 1, 2, 3, 7, 9, 14
# XLA_FFI_Api, XLA_FFI_Metadata_Extension, XLA_FFI_Metadata and XLA_FFI_Buffer.
_SCHEDULE, _THREAD_COUNT, _METADATA, _VERSION, _TRAITS, _DATA = 17, 18, 3, 3, 4, 3
# A job, which the threads of one call share.
_FRAME, _TASKS, _TAKEN, _DONE, _HOLDERS, _JOB_WORDS = 0, 1, 8, 16, 17, 18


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


# Linked by name, or Numba would optimise every kernel again inside each function that reaches it.
RUN_TASK, ASSIST = "uatr_jax_run_task", "uatr_jax_assist"
_run_task = types.ExternalFunction(RUN_TASK, types.none(WORDS, types.int64))


@instruction(types.int64)
def _assist_address(builder: ir.IRBuilder) -> ir.Value:
    signature = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer()])
    return builder.ptrtoint(
        cgutils.get_or_insert_function(builder.module, signature, ASSIST), _WORD
    )


_malloc: Any = types.ExternalFunction("malloc", WORDS(types.int64))
_free = types.ExternalFunction("free", types.none(WORDS))
_yield = types.ExternalFunction("sched_yield", types.int32())


@kernel
def buffer(frame: Pointer, index: int) -> int:
    """The address of an operand. The results are numbered on from the operands."""
    operands = frame[_OPERAND_COUNT]
    listed = (
        words(frame[_OPERANDS])[index]
        if index < operands
        else words(frame[_RESULTS])[index - operands]
    )
    return words(listed)[_DATA]


@kernel
def answer_query(frame: Pointer) -> bool:
    """XLA first calls a handler to ask for its version. Says whether this was that call."""
    if frame[_EXTENSION] == 0 or integers(frame[_EXTENSION])[2] != 1:
        return False
    metadata = words(words(frame[_EXTENSION])[_METADATA])
    metadata[_VERSION - 2], metadata[_VERSION - 1] = 24, 0
    metadata[_VERSION], metadata[_TRAITS] = 3 << 32, 0  # 0.3, the version described above.
    return True


@kernel
def _ask_pool(frame: Pointer, request: int, first: int, second: int) -> bool:
    arguments = stack(frame[0], 5)
    arguments[0], arguments[1], arguments[2] = 40, 0, frame[_CONTEXT]
    arguments[3], arguments[4] = first, second
    return _invoke(words(frame[_API])[request], arguments) == 0


@kernel
def _release(job: Pointer) -> None:
    if _add_atomically(job, _HOLDERS, -1) == 1:
        _free(job)


@kernel
def _work(job: Pointer) -> None:
    task = _add_atomically(job, _TAKEN, 1)
    while task < job[_TASKS]:
        _run_task(words(job[_FRAME]), task)
        _add_atomically(job, _DONE, 1)
        task = _add_atomically(job, _TAKEN, 1)


@kernel
def assist(job: Pointer) -> None:
    """May start after the call is over, so the last holder of the job frees it."""
    _work(job)
    _release(job)


@kernel
def spread(frame: Pointer, tasks: int) -> None:
    """Shares the tasks among XLA's threads.

    The caller works too, and waits only for tasks that have begun, so a busy pool cannot block it.
    """
    threads = stack(tasks, 1)
    threads[0] = 1
    if tasks > 1:
        _ask_pool(frame, _THREAD_COUNT, address_of(threads), 0)
    job = _malloc(8 * _JOB_WORDS)
    job[_FRAME], job[_TASKS], job[_TAKEN], job[_DONE] = address_of(frame), tasks, 0, 0
    job[_HOLDERS] = 1
    for _ in range(min(threads[0], tasks) - 1):
        _add_atomically(job, _HOLDERS, 1)
        if not _ask_pool(frame, _SCHEDULE, _assist_address(), address_of(job)):
            _release(job)
    _work(job)
    while _add_atomically(job, _DONE, 0) < tasks:
        _yield()
    _release(job)
