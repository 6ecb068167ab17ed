"""`test_jit.py` runs this after other tests, which have compiled the kernels."""

import importlib
import pkgutil
import re

from llvmlite import binding as llvm

import prepare.kernels
from prepare.kernels.jit import Kernel

TRIPLE = "aarch64-unknown-linux-gnu"


def test_every_kernel_compiles_for_aarch64():
    modules = pkgutil.walk_packages(prepare.kernels.__path__, "prepare.kernels.")
    values = (v for module in modules for v in vars(importlib.import_module(module.name)).values())
    kernels = {value for value in values if isinstance(value, Kernel)}
    assert len(kernels) > 50
    unused = [k.__name__ for k in kernels if not k.entries and not k.dispatcher.signatures]
    assert not unused, f"Add a test that uses these to test_jit.py: {', '.join(unused)}"
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(opt=0)
    # What another process has compiled is here only as machine code.
    for kernel in (k.dispatcher for k in kernels if k.dispatcher.signatures):
        code = kernel.inspect_llvm(kernel.signatures[0])
        # The x86 back end has rewritten numba's count of references, which is portable before that.
        code = code.replace("llvm.x86.atomic.", "atomic_").replace(" immarg", "")
        assert not re.findall(r"llvm\.x86[\w.]+", code), kernel.__name__
        module = llvm.parse_assembly(code)
        module.triple, module.data_layout = TRIPLE, str(machine.target_data)
        assert machine.emit_object(module)[18] == 183  # ELF's number for AArch64.
