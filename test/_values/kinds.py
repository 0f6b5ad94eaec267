"""A user's classes: containers, objects and tensor subclasses of each kind that a check meets."""

import collections
import dataclasses
import functools
import types
from collections.abc import Mapping

import torch
from torch.utils import _pytree


class Cache:
    def __init__(self, keys, **others):
        self.keys = keys
        vars(self).update(others)


def with_eq(eq, base=object, **members):
    return type("Own", (base,), {"__eq__": eq, **members})


def cache_with_eq(eq):
    return with_eq(eq, __init__=Cache.__init__)


class Slotted:
    __slots__ = ("__hidden", "empty")

    def __init__(self, hidden):
        self.__hidden = hidden


class Registered:
    """Only the registry can tell what it holds, which is in a closure."""

    def __init__(self, items, label="a"):
        self.items, self.label = lambda: items, label


_pytree.register_pytree_node(
    Registered,
    lambda node: (node.items(), node.label),
    lambda items, label: Registered(items, label),
)


class Frozen(Mapping):
    def __init__(self, items):
        self._items = dict(items)

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Masked(dict):
    def __init__(self, mask):
        self.mask = mask


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


Named = collections.namedtuple("Named", "value")


def _by_name(items):
    return {f"k{n}": item for n, item in enumerate(items)}


def _with_a_parent(items):
    parent = Cache(None)
    parent.keys = [Cache(item, parent=parent) for item in items]
    return parent


def _looped(items):
    items.append(items)
    return items


CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "deque": lambda items: collections.deque(items, maxlen=9),
    "dict": _by_name,
    "ordered": lambda items: collections.OrderedDict(_by_name(items)),
    "default": lambda items: collections.defaultdict(list, _by_name(items)),
    "user dict": lambda items: collections.UserDict(_by_name(items)),
    "user list": collections.UserList,
    "proxy": lambda items: types.MappingProxyType(_by_name(items)),
    "mapping": lambda items: Frozen(_by_name(items)),
    "dict with an attribute": Masked,
    "named tuple": Named,
    "dataclass": Record,
    "registered": Registered,
    "object": Cache,
    "slots": Slotted,
    "namespace": lambda items: types.SimpleNamespace(**_by_name(items)),
    "partial": lambda items: functools.partial(print, *items),
    "shared": lambda items: [items, items],
    "loop": _looped,
    "parent": _with_a_parent,
}
"""Each makes a container of one kind from a list of items."""


class Wrapper(torch.Tensor):
    """As torchao's tensors do, it refuses all but a few operators."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __repr__(self):
        return f"{type(self).__name__}(...)"

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @classmethod
    def __tensor_unflatten__(cls, inner, settings, shape, strides):
        return cls(inner["codes"], inner["scale"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op in (torch.ops.aten.detach.default, torch.ops.aten.clone.default):
            return cls(op(args[0].codes), op(args[0].scale))
        raise NotImplementedError(f"{cls.__name__} has no {op}")


class Quantised(Wrapper):
    def dequantize(self):
        return self.codes * self.scale


class Both(Wrapper):
    """It runs each operator on both of its tensors."""

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        def run(name):
            own = _pytree.tree_map_only(cls, lambda x: getattr(x, name), (args, kwargs or {}))
            return op(*own[0], **own[1])

        first, second = run("codes"), run("scale")
        return cls(first, second) if isinstance(first, torch.Tensor) else second


def quantised(x, step=1 / 64, cls=Quantised):
    return cls((x / step).round().to(torch.int16), torch.tensor(step, dtype=x.dtype))


def jagged(x):
    return torch.nested.nested_tensor([x[:1], x[1:]], layout=torch.jagged)
