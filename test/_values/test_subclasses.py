"""The ways in which a wrapper subclass may tell its numbers, or keep them to itself."""

import torch
from torch import nn, tensor

from test._values import test_objects
from test._values.kinds import Both, Quantised, Wrapper, jagged, quantised
from test._values.support import check, ignore_warnings
from torchtestkit import UsageError
from torchtestkit._values import plain
from torchtestkit._values.pieces import aligned, pieces

aten = torch.ops.aten
X = tensor([0.5, -1.25])


def answering(operator, answer, base=Wrapper, **members):
    """Makes a subclass that knows one more operator. `answer` gets the arguments of that."""

    def dispatch(cls, op, types, args=(), kwargs=None):
        if op is operator:
            return answer(*args)
        return base.__torch_dispatch__.__func__(cls, op, types, args, kwargs)

    return type("Answering", (base,), {"__torch_dispatch__": classmethod(dispatch), **members})


def values(x):
    return x.codes * x.scale


class TestReading(test_objects.Objects):
    def setUp(self):
        ignore_warnings(self)

    def reads(self, cls):
        self.same(quantised(X, cls=cls), X)
        self.assertEqual(self.message(quantised(X, cls=cls), X * 2).count("elements differ"), 1)

    def test_by_arithmetic_whose_dtype_may_be_wider(self):
        self.reads(answering(aten.mul.Tensor, lambda x, n: values(x).double() * n))

    def test_by_a_copy_into_a_plain_tensor(self):
        flatten = {"__tensor_flatten__": lambda x: (["codes"], None)}
        self.reads(answering(aten.copy_.default, lambda to, x: to.copy_(values(x)), **flatten))

    def test_what_a_mask_hides_reads_as_zero(self):
        masked = torch.masked.masked_tensor(X, tensor([True, False]))
        self.assertEqual(plain.readings(masked)[".to_tensor(0)"].tolist(), [0.5, 0])

    def test_its_own_methods_come_before_its_arithmetic(self):
        for name in ("to_dense", "dequantize"):
            self.reads(answering(aten.mul.Tensor, lambda x, n: x.codes, **{name: values}))

    def test_to_dense_comes_before_dequantize(self):
        methods = {"to_dense": values, "dequantize": lambda x: x.codes.float()}
        self.reads(type("Sparse", (Wrapper,), methods))

    def test_what_it_dequantizes_to_is_not_rounded_to_its_dtype(self):
        cls = type("Fine", (Wrapper,), {"dequantize": lambda x: values(x).float() + 2**-20})
        self.assertEqual(plain.dense(quantised(X.half(), cls=cls)).tolist(), (X + 2**-20).tolist())

    def test_a_method_that_gives_no_tensor(self):
        cls = type("Listed", (Wrapper,), {"dequantize": lambda x: values(x).tolist()})
        self.unseen(quantised(X, cls=cls), X, "dequantize")

    def test_running_out_of_memory_does_not_make_it_unreadable(self):
        def full(x):
            raise torch.OutOfMemoryError("no room")

        cls = type("Large", (Wrapper,), {"dequantize": full})
        self.assertRaises(torch.OutOfMemoryError, self.equal, quantised(X, cls=cls), X)

    def test_numbers_that_cannot_be_read_are_not_compared_with_python_data(self):
        with self.assertRaisesRegex(UsageError, "numbers in a Wrapper cannot be read"):
            self.equal(quantised(X, cls=Wrapper), [0.5, -1.25])

    def test_a_large_one_is_read_before_it_is_cut_into_pieces(self):
        x = torch.ones(20_000)
        self.same(quantised(x), x.tolist())
        self.same(quantised(X), [*X])
        self.assertEqual(sum(len(part) for _, [part] in pieces(quantised(x))), len(x))

    def test_one_that_holds_no_tensor_is_read_by_its_operators(self):
        x = quantised(X, cls=type("Hollow", (Wrapper,), {"__tensor_flatten__": lambda x: ([], 0)}))
        self.assertIs(plain.decoded(x), x)


class TestWhatItHolds(test_objects.Objects):
    def unflattened(self, **attributes):
        def refuse(x):
            raise NotImplementedError

        if not hasattr(self, "cls"):
            self.cls = type("Unflattened", (Wrapper,), {"__tensor_flatten__": refuse})
        vars(made := quantised(X, cls=self.cls)).update(attributes)
        return made

    def test_its_attributes_are_tensors_and_settings(self):
        self.same(self.unflattened(bits=4), self.unflattened(bits=4, _is_param=True))
        self.unlike(self.unflattened(bits=4), self.unflattened(bits=8))
        self.assertEqual(
            self.message(self.unflattened(), self.unflattened(zero=X)),
            "the tensors inside differ: "
            "actual ['.codes', '.scale'], expected ['.codes', '.scale', '.zero']",
        )
        self.unlike(self.unflattened(zero=X), self.unflattened(zero=X + 1))

    def test_a_part_that_it_lists_may_be_absent(self):
        listed = {"zero": None, "__tensor_flatten__": lambda x: (["codes", "zero"], None)}
        cls = type("Optional", (Wrapper,), listed)
        self.same(quantised(X, cls=cls), quantised(X, cls=cls))

    def test_attributes_beside_a_subclass_count_only_against_its_own_class(self):
        def scaled(cls, scale):
            (made := X.as_subclass(cls)).scale = scale
            return made

        one, other = (type("Scaled", (torch.Tensor,), {}) for _ in range(2))
        self.same(scaled(one, X), scaled(other, X + 1))
        torchs = type("Scaled", (torch.Tensor,), {"__module__": "torch.nn"})
        self.same(scaled(torchs, X), scaled(torchs, X + 1))


class TestKinds(test_objects.Objects):
    def test_two_subclasses_that_know_nothing_of_each_other(self):
        one, other = (type("Tagged", (torch.Tensor,), {}) for _ in range(2))
        self.same(X.as_subclass(one), (X + 1e-7).as_subclass(other))
        self.unlike(X.as_subclass(one), (X + 1).as_subclass(other))
        for actual in (X.as_subclass(one), quantised(X)):
            check.assertSQNR(actual, (X * 1.001).as_subclass(other), min_db=59)

    def test_one_subclass_alone_keeps_its_operators(self):
        tagged = X.as_subclass(type("Tagged", (torch.Tensor,), {}))
        self.assertIs(aligned(tagged, nn.Parameter(X)).tensors[0], tagged)

    def test_parts_that_are_not_side_by_side(self):
        self.unseen(Both(X, X), type("Other", (Both,), {})(X, X), "cannot be compared")
        self.unseen(Wrapper(X, X.double()), X.double(), "cannot be compared")
        self.unseen(Wrapper(X[:, None], X), X[:, None], "cannot be compared")

    def test_only_a_dense_block_of_numbers_is_plain(self):
        ignore_warnings(self)
        self.assertTrue(plain.is_plain(X))
        for x in [
            X.to("meta"),
            X.to_sparse(),
            torch.quantize_per_tensor(X, 0.1, 0, torch.qint8),
            torch.nested.nested_tensor([X]),
            quantised(X),
        ]:
            self.assertFalse(plain.is_plain(x), x)

    def test_only_a_wrapper_is_encoded(self):
        cls = type("Plain", (torch.Tensor,), {"dequantize": values})
        kinds = quantised(X, cls=Quantised), quantised(X, cls=Wrapper), X.as_subclass(cls)
        self.assertEqual([*map(plain.is_encoded, kinds)], [True, False, False])

    def test_one_that_can_be_computed_with_is_left_as_it_is(self):
        both = Both(X, X)
        self.assertIs(plain.dense(both), both)

    def test_a_number_is_told_from_a_nested_tensor_and_from_a_flat_one(self):
        self.assertIn("actual nested, expected []", self.message(jagged(X), 0))
        self.assertIn("actual [2], expected []", self.message(X, 0))
