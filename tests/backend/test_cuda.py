"""The calls to NVIDIA's driver, against a stand-in for a card that runs the kernel's text on the host."""

import ctypes
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica._backend import cuda
from jaxreplica._backend.kernels import HostKernel, text_of
from jaxreplica._backend.printing import UnprintableError

driver, nvrtc = (pytest.importorskip(f"cuda.bindings.{name}") for name in ("driver", "nvrtc"))
SUCCESS = driver.CUresult.CUDA_SUCCESS
STREAM, ORDINAL = 1234, 1


class Card:
    """The driver's functions that we use, with the results that NVIDIA's bindings give."""

    CUdevice_attribute, CUpointer_attribute = driver.CUdevice_attribute, driver.CUpointer_attribute

    CUfunction_attribute = driver.CUfunction_attribute

    def __init__(self, text, local_bytes=400):
        self.local_bytes = local_bytes
        self.library, self.contexts, self.launches = HostKernel(text)._load(), [], []

    def __getattr__(self, name):
        assert hasattr(driver, name)
        answers = {
            "cuDeviceGet": [ORDINAL],
            "cuDevicePrimaryCtxRetain": ["context"],
            "cuPointerGetAttribute": [ORDINAL],
        }
        return lambda *_: (SUCCESS, *answers.get(name, ()))

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (SUCCESS,)

    def cuCtxPopCurrent(self):
        return SUCCESS, self.contexts.pop()

    def cuDeviceGetAttribute(self, attribute, card):
        return SUCCESS, {"MAJOR": 8, "MINOR": 0, "COUNT": 1, "MULTIPROCESSOR": 2048}[attribute.name.split("_")[-1]]

    def cuFuncGetAttribute(self, attribute, function):
        return SUCCESS, self.local_bytes

    def cuMemGetInfo(self):
        return SUCCESS, 2**26, 2**30

    def cuModuleLoadData(self, image):
        assert self.contexts
        assert image.startswith(b"\x7fELF")
        return SUCCESS, image

    def cuModuleGetFunction(self, module, name):
        assert b".text." + name + b"\0" in module
        return SUCCESS, name

    def cuLaunchKernel(self, name, blocks, _y, _z, threads, _ty, _tz, _shared, stream, parameters, _extra):
        assert self.contexts
        self.launches.append((name, blocks * threads, stream))
        if name == b"solve":
            self.library.solve(ctypes.c_void_p.from_address(parameters))
        return (SUCCESS,)

    def cuMemcpyDtoH(self, target, source, size):
        assert self.contexts
        ctypes.memmove(target, source, size)
        return (SUCCESS,)


def on_card(array):
    """The array as a callback's buffer, and as a result."""
    buffer = SimpleNamespace(__cuda_array_interface__={"data": (array.ctypes.data, False)}, array=array)
    buffer.block_until_ready, buffer.unsafe_buffer_pointer = lambda: buffer, lambda: array.ctypes.data
    return buffer


def test_a_launch_passes_its_buffers_and_a_fetch_copies_the_rows_that_count(monkeypatch):
    text = text_of(lambda at, x: (jnp.sqrt(x[at]), x[at] > 50), [jax.ShapeDtypeStruct((999,), float)])
    card = Card(text)
    monkeypatch.setattr(cuda, "bindings", lambda: (card, nvrtc))
    kernel, x, targets = cuda.CudaKernel(text), np.arange(256.0), [np.empty(200), np.empty(200, bool)]
    results = [on_card(np.zeros(256, target.dtype)) for target in targets]
    for _ in range(2):
        kernel.launch(SimpleNamespace(stream=STREAM), 256, on_card(np.array(200)), [on_card(x), *results])
    kernel.fetch(results, targets)
    np.testing.assert_array_equal(targets, [np.sqrt(x[:200]), x[:200] > 50])
    assert not results[0].array[200:].any()
    assert card.launches == [(b"set_up", 1, 0), (b"solve", 1024, STREAM), (b"solve", 1024, STREAM)]
    assert not card.contexts


def test_a_kernel_whose_arrays_exceed_the_free_memory_is_refused(monkeypatch):
    text = text_of(lambda at: (at + 1,), [])
    monkeypatch.setattr(cuda, "bindings", lambda: (Card(text, local_bytes=40_000), nvrtc))
    with pytest.raises(UnprintableError, match="40,000 bytes for each thread"):
        cuda.CudaKernel(text).prepare(SimpleNamespace(local_hardware_id=ORDINAL))


def test_machine_code_is_kept_and_a_compilers_complaint_is_passed_on(monkeypatch):
    text = text_of(lambda at: (at + 1,), [])
    cubin = cuda.compile_cubin(text, "sm_90")
    assert cubin != cuda.compile_cubin(text, "sm_80")
    with pytest.raises(OSError, match=r"for sm_90: .*undeclared_name"):
        cuda.compile_cubin(text + "__device__ int x = undeclared_name;", "sm_90")
    monkeypatch.setattr(nvrtc, "nvrtcCreateProgram", None)
    assert cuda.compile_cubin(text, "sm_90") == cubin
