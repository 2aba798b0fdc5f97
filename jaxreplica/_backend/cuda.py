"""A printed kernel on NVIDIA cards: NVRTC compiles it, and the driver launches it on XLA's own stream and buffers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jaxreplica._backend.disk_cache import kept
from jaxreplica._backend.printing import UnprintableError

_BLOCK = 64
_REGISTERS = 128  # more would leave too few threads to hide a division's latency
_THREADS_A_PROCESSOR = 2**16 // _REGISTERS
_PAGE = 4096
_FEW_BYTES = 2**12  # for a thread's arrays: any card has room for these


def bindings() -> tuple[Any, Any]:
    """NVIDIA's modules for the driver and for NVRTC. The first needs a card only once it is called."""
    try:
        from cuda.bindings import driver, nvrtc  # pyright: ignore
    except ImportError as error:
        raise ValueError("the kernel needs NVIDIA's bindings: install jaxreplica with its `cuda` extra") from error
    return driver, nvrtc


def _checked(answer: tuple) -> Any:
    """What a call of NVIDIA's gives after its status."""
    status, *results = answer
    if status:
        raise OSError(f"CUDA failed with {status.name}; unset JAXREPLICA_KERNEL to solve in tiles")
    return results[0] if len(results) == 1 else results


def compile_cubin(text: str, architecture: str) -> bytes:
    """The machine code for an architecture such as "sm_90". It needs no card. A driver may refuse PTX, but not this."""
    nvrtc = bindings()[1]
    options = [f"--gpu-architecture={architecture}".encode(), f"--maxrregcount={_REGISTERS}".encode(), b"-w"]

    def compile() -> bytes:
        program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], []))
        try:
            if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
                log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
                _checked(nvrtc.nvrtcGetProgramLog(program, log))
                raise OSError(f"NVRTC cannot compile the kernel for {architecture}: {log[:-1].decode():.500}")
            cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
            _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
            return bytes(cubin)
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    return kept("cubin", (text, options, _checked(nvrtc.nvrtcVersion())), compile)


class _Loaded(NamedTuple):
    solve: Any
    threads: int  # that the card holds at once


class CudaKernel:
    """A kernel's text, which is compiled and loaded on each card at its first use there."""

    def __init__(self, text: str) -> None:
        self._text, self._driver = text, bindings()[0]
        self._cubins: dict[str, bytes] = {}
        self._loaded: dict[int, _Loaded] = {}
        self._lock = threading.Lock()

    @contextmanager
    def _on(self, ordinal: int) -> Iterator[Any]:
        """Work in a card's primary context, which XLA uses too, from whichever thread."""
        driver = self._driver
        card = _checked(driver.cuDeviceGet(ordinal))
        _checked(driver.cuCtxPushCurrent(_checked(driver.cuDevicePrimaryCtxRetain(card))))
        try:
            yield card
        finally:
            driver.cuCtxPopCurrent()
            driver.cuDevicePrimaryCtxRelease(card)

    def _ordinal(self, address: int) -> int:
        asked = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_checked(self._driver.cuPointerGetAttribute(asked, address)))

    def _load(self, ordinal: int) -> _Loaded:
        driver = self._driver
        with self._lock:
            if ordinal not in self._loaded:
                with self._on(ordinal) as card:
                    major, minor, processors, capacity = (
                        _checked(driver.cuDeviceGetAttribute(getattr(driver.CUdevice_attribute, name), card))
                        for name in (
                            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
                            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
                            "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
                            "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR",
                        )
                    )
                    if (architecture := f"sm_{major}{minor}") not in self._cubins:
                        self._cubins[architecture] = compile_cubin(self._text, architecture)
                    module = _checked(driver.cuModuleLoadData(self._cubins[architecture]))
                    set_up, solve = (_checked(driver.cuModuleGetFunction(module, one)) for one in (b"set_up", b"solve"))
                    self._check_room(solve, processors * capacity)
                    _checked(driver.cuLaunchKernel(set_up, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0))
                    _checked(driver.cuStreamSynchronize(0))
                    self._loaded[ordinal] = _Loaded(solve, processors * _THREADS_A_PROCESSOR)
            return self._loaded[ordinal]

    def _check_room(self, function: Any, threads: int) -> None:
        """A card sets aside a kernel's arrays for every thread that it can hold, beside the memory that XLA took."""
        asked = self._driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        each = _checked(self._driver.cuFuncGetAttribute(asked, function))
        if each > _FEW_BYTES and each * threads > _checked(self._driver.cuMemGetInfo())[0]:
            raise UnprintableError(f"arrays of {each:,} bytes for each thread in this card's free memory")

    def prepare(self, device: Any) -> None:
        """Compile and load now, and not within the first launch."""
        self._load(device.local_hardware_id)

    def launch(self, context: Any, size: int, count: Any, buffers: Sequence[Any]) -> None:
        """Queue the solve of up to `size` points on the stream of a callback's context."""
        addresses = [buffer.__cuda_array_interface__["data"][0] for buffer in (count, *buffers)]
        ordinal = self._ordinal(addresses[0])
        solve, threads = self._load(ordinal)
        lanes = lanes_for(size, threads)
        call = np.array([addresses[0], lanes, *addresses[1:]], np.uint64)
        parameters, blocks = np.array([call.ctypes.data], np.uint64), -(-size * lanes // _BLOCK)
        with self._on(ordinal):
            geometry = (blocks, 1, 1, _BLOCK, 1, 1)
            _checked(self._driver.cuLaunchKernel(solve, *geometry, 0, context.stream, parameters.ctypes.data, 0))

    def fetch(self, results: Sequence[Any], targets: Sequence[np.ndarray]) -> None:
        """Copy the first entries of each result straight into its contiguous target."""
        for target in targets:
            # Fresh pages cost more than the copy. They are touched here, while the card still works.
            target.reshape(-1).view(np.uint8)[::_PAGE] = 0
        addresses = [result.block_until_ready().unsafe_buffer_pointer() for result in results]
        with self._on(self._ordinal(addresses[0])):
            for address, target in zip(addresses, targets, strict=True):
                _checked(self._driver.cuMemcpyDtoH(target.ctypes.data, address, target.nbytes))


def lanes_for(size: int, threads: int) -> int:
    """The threads for each of so many points: the fewest that fill a card twice, as each repeats the scalar work."""
    return next((lanes for lanes in (1, 2, 4, 8) if size * lanes >= 2 * threads), 16)
