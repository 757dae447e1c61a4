"""Compiling a kernel without a GPU, in a process where Triton is not in its interpreter."""

from schnetpack_savenet.compiler.gpu import codegen, launch


def compile_for(job):
    import triton
    from triton.backends.compiler import GPUTarget

    kernel, capability = job
    # As at a launch, where torch's tensors are aligned to 16 bytes.
    kinds = kernel.parameters.values()
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(kinds) if "*" in kind}
    source = triton.compiler.ASTSource(launch.jit(kernel.source), kernel.parameters, attrs=aligned)
    options = {"num_warps": codegen.N_WARPS}
    return dict(triton.compile(source, GPUTarget("cuda", capability, 32), options).asm)
