"""A stand-in for `torch.cuda`, so that every CUDA branch runs without a GPU.

A tensor "on the device" is a CPU tensor whose memory is tagged. An operation on one is not run, but queued on the
current stream, and a stream runs only as far as a synchronisation forces it to. New memory is full of NaN. So
code that leaves out a wait reads poison or old values, every time, where a real GPU would do so once in a while.
`hasty` names the streams, "main" or "side", that run at once instead, which shows what they touch too early.

A graph is replayed in the order that its branches allow and that is worst for them. `ignoring` names a kind of wait
that is to have no effect, by which a test shows that the stand-in would notice its absence.

It also refuses what CUDA refuses (mixed devices, a read-back or an unjoined branch in a graph), counts launches, and
notes the GPUs on which a context would have been opened. Triton's kernels run under its interpreter, and tensors cross
gloo as copies on the host.
"""

import contextlib
import functools
import gc
import importlib.util
import threading
import types
import weakref
from collections import deque
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

GPUS = 2
_POISON = 0xFF
_MORE_VIEWS = {aten._unsafe_view.default, aten.squeeze_.dim, aten.unsqueeze_.default}
_READ_BACKS = {aten._local_scalar_dense.default, aten.equal.default}


@dataclass(eq=False)
class Memory:
    content: np.ndarray
    home: "Stream | None"
    """The stream that it was allocated on, or None for pinned memory."""
    recorded: set = field(default_factory=set)
    last_uses: dict = field(default_factory=dict)
    nodes: set = field(default_factory=set)
    """Those of a graph that use it."""


@dataclass(frozen=True)
class Event:
    stream: "Stream"
    position: int

    def reach(self):
        self.stream.run_to(self.position)

    def synchronize(self):
        if self.stream.cuda.ignoring != "Event.synchronize":
            self.reach()


class Stream:
    def __init__(self, cuda, device=None, *, is_side=True):
        self.cuda = cuda
        self.index = cuda.index_of(device)
        self.hasty = cuda.hasty == ("side" if is_side else "main")
        self.queue = deque()
        self.issued = self.done = 0
        self.freed = []
        self.graph = None
        self.follows = set()
        """While it is capturing: the nodes that its next one comes after."""
        cuda.streams.append(self)

    def push(self, work):
        with self.cuda.lock:
            self.queue.append(work)
            self.issued += 1
            if self.hasty:
                self.synchronize()

    def run_to(self, position):
        if self.graph is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        with self.cuda.lock, _for_real():
            while self.done < position:
                self.done += 1
                self.queue.popleft()()

    def synchronize(self):
        self.run_to(self.issued)

    def record_event(self):
        return Event(self, self.issued)

    def wait_event(self, event):
        if self.cuda.ignoring != "Stream.wait_event":
            self.push(event.reach)

    def wait_stream(self, other):
        if other.graph is not None:  # which draws this stream into the capture
            self.graph = other.graph
            self.follows |= other.follows
        elif self.graph is not None:
            raise RuntimeError("dependency created on uncaptured work in another stream")
        elif self.cuda.ignoring != "Stream.wait_stream":
            self.push(other.record_event().reach)


@dataclass(eq=False)
class Node:
    name: str
    work: object
    follows: frozenset
    is_on_a_branch: bool


class Graph:
    def __init__(self, cuda):
        self.cuda = cuda
        self.origin = None
        self.nodes = []

    def add(self, name, stream, work):
        self.nodes.append(Node(name, work, frozenset(stream.follows), stream is not self.origin))
        stream.follows.add(self.nodes[-1])
        return self.nodes[-1]

    def critical_path(self):
        """The most launches that must run one after another."""
        depths = {}
        for node in self.nodes:
            depths[node] = 1 + max((depths[before] for before in node.follows), default=0)
        return max(depths.values())

    @functools.cached_property
    def worst_order(self):
        """Branches run as late as they may, or as early if they are hasty."""
        order = []
        waiting = sorted(self.nodes, key=lambda node: node.is_on_a_branch != (self.cuda.hasty == "side"))
        while waiting:
            order.append(next(node for node in waiting if node.follows.issubset(order)))
            waiting.remove(order[-1])
        return order

    def replay(self):
        self.cuda.launches += [node.name for node in self.nodes]
        self.cuda.beside_the_path += len(self.nodes) - self.critical_path()
        self.cuda.current_stream().push(lambda: [node.work() for node in self.worst_order])


class PerThread(threading.local):
    index = 0
    wanted = None
    """Where the operation under way is to allocate: a GPU's index, or "pinned"."""

    def __init__(self):
        self.streams = {}


class Cuda:
    def __init__(self, hasty, ignoring):
        self.hasty = hasty
        self.ignoring = ignoring
        self.lock = threading.RLock()
        self.thread = PerThread()
        self.streams = []
        self.defaults = [Stream(self, index, is_side=False) for index in range(GPUS)]
        self.memories = weakref.WeakValueDictionary()
        self.launches = []
        self.beside_the_path = 0
        """Launches of replayed graphs that were not on their critical path."""
        self.contexts = set()

    def index_of(self, device):
        index = device if isinstance(device, int | None) else torch.device(device).index
        return self.thread.index if index is None else index

    def current_stream(self, device=None):
        index = self.index_of(device)
        return self.thread.streams.get(index, self.defaults[index])

    def set_device(self, device):
        self.thread.index = self.index_of(device)
        self.contexts.add(self.thread.index)

    def synchronize(self, device=None):
        for stream in self.streams:
            if stream.index == self.index_of(device):
                stream.synchronize()

    @contextlib.contextmanager
    def device(self, device):
        before = self.thread.index
        self.set_device(device)
        try:
            yield
        finally:
            self.thread.index = before

    @contextlib.contextmanager
    def stream(self, stream):
        """As in torch, leaving it sets the earlier device, and that opens a context there."""
        index = self.thread.index
        before = self.current_stream(stream.index)
        self.set_device(stream.index)
        self.thread.streams[stream.index] = stream
        try:
            yield
        finally:
            self.thread.streams[stream.index] = before
            self.set_device(index)

    @contextlib.contextmanager
    def graph(self, graph, stream, capture_error_mode):
        self.synchronize()
        if gc.isenabled():
            raise RuntimeError("the garbage collector could free an old graph, which would abort this capture")
        stream.graph = graph
        graph.origin = stream
        try:
            with self.stream(stream):
                yield
            if not stream.follows.issuperset(graph.nodes):
                raise RuntimeError("capturing stream has unjoined work")
        finally:
            for each in self.streams:
                if each.graph is graph:
                    each.graph = None
                    each.follows = set()
                    each.freed = []

    def memory_of(self, tensor):
        with torch._C.DisableTorchFunction():
            return self.memories.get(tensor.untyped_storage().data_ptr())

    def gpu_of(self, tensor):
        memory = self.memory_of(tensor)
        return memory.home.index if memory and memory.home else None

    def allocate(self, like, where):
        home = None if where == "pinned" else self.current_stream(where)
        self.contexts.add(home.index if home else self.thread.index)
        memory = Memory(np.full(like.untyped_storage().nbytes() // 8 * 8 + 8, _POISON, np.uint8), home)
        self.memories[memory.content.ctypes.data] = memory
        handle = memory.content[:]
        weakref.finalize(handle, lambda: memory.home and memory.home.freed.append(memory))
        if home:
            self._reuse_freed_memory(home)
        return _laid_out(handle, like)

    def launch(self, name, stream, work, *arguments):
        """Queued work holds addresses, so the caller's tensors can be freed before it has run."""
        with self.lock:
            addresses = tree_map_only(Tensor, self._address, arguments)
            memories = [self.memory_of(leaf) for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
            node = stream.graph and stream.graph.add(name, stream, lambda: work(*addresses))
            for memory in filter(None, memories):
                if node:
                    memory.nodes.add(node)
                else:
                    memory.last_uses[stream] = stream.issued + 1
            if not node:
                self.launches.append(name)
                stream.push(lambda: work(*addresses))

    def _address(self, tensor):
        if (memory := self.memory_of(tensor)) is None:
            return tensor.clone()  # CUDA reads pageable memory before it returns
        return _laid_out(memory.content, tensor)

    def _reuse_freed_memory(self, home):
        """The allocator hands a block out again on its own stream, unless it was told of the others."""
        with self.lock:
            while home.freed:
                memory = home.freed.pop()
                users = {stream for stream, position in memory.last_uses.items() if position > stream.done}
                if home.graph and not home.follows.issuperset(memory.nodes.intersection(home.graph.nodes)):
                    raise RuntimeError("a graph reuses memory that one of its branches may still be using")
                if not home.graph and users - memory.recorded - {home}:
                    home.push(functools.partial(memory.content.fill, _POISON))
                    home.synchronize()


class Operations(TorchDispatchMode):
    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._dispatch(operation, args, kwargs or {})

    def _dispatch(self, operation, args, kwargs):
        cuda = self.cuda
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        gpus = [cuda.gpu_of(tensor) for tensor in tensors]
        where = next((gpu for gpu in gpus if gpu is not None), None) if tensors else cuda.thread.wanted
        if where is None or operation.is_view or operation in _MORE_VIEWS:
            return operation(*args, **kwargs)
        if "empty" in operation.name():
            return cuda.allocate(operation(*args, **kwargs), where)
        stream = cuda.current_stream(where)
        if operation is aten.copy_.default:
            return self._copy(stream, *args, **kwargs)
        if any(gpu != where and (gpu is not None or tensor.dim()) for gpu, tensor in zip(gpus, tensors, strict=True)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        if operation in _READ_BACKS:
            stream.synchronize()
            return operation(*args, **kwargs)
        if operation._schema.is_mutable:
            cuda.launch(operation.name(), stream, lambda args, kwargs: operation(*args, **kwargs), args, kwargs)
            return kwargs.get("out", args[0]) if operation._schema.returns else None

        def work(args, kwargs, outputs):
            for output, result in zip(tree_leaves(outputs), tree_leaves(operation(*args, **kwargs)), strict=True):
                if output is not None:
                    output.copy_(result)

        blank_args, blank_kwargs = tree_map_only(Tensor, torch.zeros_like, (args, kwargs))
        outputs = tree_map_only(Tensor, lambda like: cuda.allocate(like, where), operation(*blank_args, **blank_kwargs))
        cuda.launch(operation.name(), stream, work, args, kwargs, outputs)
        return outputs

    def _copy(self, stream, target, source, non_blocking=False):
        cuda = self.cuda
        if cuda.memory_of(target) is None:
            stream.synchronize()
            return target.copy_(source)
        cuda.launch("copy", stream, Tensor.copy_, target, source)
        if not non_blocking and None in (cuda.gpu_of(target), cuda.gpu_of(source)):
            stream.synchronize()
        return target


class Functions(TorchFunctionMode):
    """Devices are arguments and attributes, which the dispatcher of a CPU build never gets to see."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        cuda = self.cuda
        kwargs = dict(kwargs or {})
        gpu = cuda.gpu_of(args[0]) if args and isinstance(args[0], Tensor) else None
        if gpu is not None:
            if function == Tensor.device.__get__:
                return torch.device("cuda", gpu)
            if function == Tensor.is_cuda.__get__:
                return True
            if function is Tensor.numpy:
                raise TypeError("can't convert cuda tensor to numpy")
            if function is Tensor.tolist:
                cuda.current_stream(gpu).synchronize()
            if function is Tensor.cpu:
                return Move.apply(args[0], cuda, None, False)
        if function is Tensor.to:
            copy = kwargs.pop("copy", False)
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
            target = gpu if device is None else self._gpu_named(device)
            moved = args[0] if target == gpu else Move.apply(args[0], cuda, target, non_blocking)
            return moved.to(dtype or moved.dtype, copy=copy)
        wanted = "pinned" if kwargs.pop("pin_memory", False) else None
        if kwargs.get("device") is not None and self._gpu_named(kwargs["device"]) is not None:
            wanted = self._gpu_named(kwargs.pop("device"))
        with mock.patch.object(cuda.thread, "wanted", wanted) if wanted is not None else contextlib.nullcontext():
            return function(*args, **kwargs)

    def _gpu_named(self, device):
        return self.cuda.index_of(device) if torch.device(device).type == "cuda" else None


class Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, cuda, gpu, non_blocking):
        context.back = (cuda, cuda.gpu_of(tensor), False)
        with _for_real():
            moved = torch.empty(tensor.shape, dtype=tensor.dtype)
            moved = moved if gpu is None else cuda.allocate(moved, gpu)
        return moved.copy_(tensor, non_blocking=non_blocking)

    @staticmethod
    def backward(context, gradient):
        return Move.apply(gradient, *context.back), None, None, None


def _laid_out(content, like):
    storage = torch.from_numpy(content).untyped_storage()
    return torch.empty(0, dtype=like.dtype).set_(storage, like.storage_offset(), like.shape, like.stride())


@contextlib.contextmanager
def _for_real():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


@contextlib.contextmanager
def standing_in(*, hasty=None, ignoring=None):
    cuda = Cuda(hasty, ignoring)
    run_thread = threading.Thread.run

    def run_with_modes(thread):
        with Functions(cuda), Operations(cuda):
            run_thread(thread)

    def record_stream(tensor, stream):
        if ignoring != "Tensor.record_stream":
            cuda.memory_of(tensor).recorded.add(stream)

    replacements = {
        **{name: getattr(cuda, name) for name in ("current_stream", "set_device", "synchronize")},
        **{name: getattr(cuda, name) for name in ("device", "stream", "graph")},
        "Stream": functools.partial(Stream, cuda),
        "CUDAGraph": functools.partial(Graph, cuda),
        "default_generators": [torch.default_generator] * GPUS,
        "is_available": lambda: True,
        "is_bf16_supported": lambda: True,
        "device_count": lambda: GPUS,
        "current_device": lambda: cuda.thread.index,
        "mem_get_info": lambda device: (1 << 34, 1 << 34),
        "reset_peak_memory_stats": lambda: None,
        "_sleep": lambda cycles: None,  # a stream here lags as far as it can anyway
        **dict.fromkeys(("memory_reserved", "memory_allocated", "max_memory_allocated"), lambda device: 0),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **replacements))
        stack.enter_context(mock.patch.object(threading.Thread, "run", run_with_modes))
        stack.enter_context(mock.patch.object(Tensor, "record_stream", record_stream))
        stack.enter_context(_collectives_through_the_host())
        if importlib.util.find_spec("triton"):
            stack.enter_context(_queueing_triton(cuda))
        stack.enter_context(Functions(cuda))
        stack.enter_context(Operations(cuda))
        yield cuda


def _collectives_through_the_host():
    all_gather, all_reduce = torch.distributed.all_gather, torch.distributed.all_reduce

    def gather(everyone, values, **options):
        copies = [tensor.cpu() for tensor in everyone]
        all_gather(copies, values.cpu(), **options)
        for tensor, copy in zip(everyone, copies, strict=True):
            tensor.copy_(copy)

    def reduce(values, *, async_op=False, **options):
        copy = values.cpu()
        all_reduce(copy, **options)
        done = types.SimpleNamespace(wait=lambda: values.copy_(copy))
        return done if async_op else done.wait()

    return mock.patch.multiple(torch.distributed, all_gather=gather, all_reduce=reduce)


def _queueing_triton(cuda):
    from triton.runtime.interpreter import InterpretedFunction

    interpret = InterpretedFunction.run

    def launch(kernel, *args, **kwargs):
        with _for_real():
            if {cuda.gpu_of(value) for value in args if isinstance(value, Tensor)} != {cuda.thread.index}:
                raise ValueError("Pointer argument cannot be accessed from Triton")
            cuda.launch(
                kernel.fn.__name__, cuda.current_stream(), functools.partial(interpret, kernel, **kwargs), *args
            )

    return mock.patch.object(InterpretedFunction, "run", launch)
