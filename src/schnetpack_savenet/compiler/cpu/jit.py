"""This compiles a program to machine code, once per kind of processor, and keeps it on disk."""

import contextlib
import hashlib
import math
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from ...files import atomic_write
from ..program import Program
from .codegen import generate, has_pairs_in_lanes

_LOCK = threading.Lock()
_ENGINES: list[Any] = []  # They own the machine code.


@cache
def compile_kernel(program: Program, bits: int) -> int:
    """Return the address of the function that `codegen` describes."""
    width = native_lanes(bits) if has_pairs_in_lanes(program) else program.n_channels
    return compile_source(lambda lanes: generate(program, bits, lanes), bits, width)


@cache
def native_lanes(bits: int) -> int:
    """Return how many floats the kernels handle at once on this processor."""
    return (512 if llvm.get_host_cpu_features().get("avx512f") else 256) // bits


def compile_source(source_for: Callable[[int], str], bits: int, n_channels: int) -> int:
    """Return the address of `kernel`. `source_for` gives its source for a number of lanes."""
    lanes = math.gcd(n_channels, native_lanes(bits))
    with _LOCK:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
        source = source_for(lanes)
        triple = llvm.get_process_triple()
        machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu=processor, features=features.flatten(), opt=3, jit=True
        )

        key = "\n".join([llvmlite.__version__, triple, processor, features.flatten(), source])
        path = _cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.o"
        code = _read(path)
        if code is None:
            code = _compile(source, triple, machine)
            _write(path, code)

        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _ENGINES.append(engine)
        return int(engine.get_function_address("kernel"))


def _compile(source: str, triple: str, machine: Any) -> bytes:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _cache_folder() -> Path:
    return Path(os.environ.get("SAVENET_CACHE") or user_cache_path("schnetpack-savenet"), "kernels")


def _read(path: Path) -> bytes | None:
    """Return the stored code, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, code = stored[:32], stored[32:]
    return code if hashlib.sha256(code).digest() == digest else None


def _write(path: Path, code: bytes) -> None:
    # Compute nodes often have a read-only home, which only costs compiling again.
    with contextlib.suppress(OSError), atomic_write(path) as draft:
        draft.write_bytes(hashlib.sha256(code).digest() + code)
