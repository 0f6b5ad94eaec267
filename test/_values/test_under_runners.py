from test.support import Scenario


class TestDesignCases(Scenario):
    """Section B of the design's cases, under the real runners."""

    source = """
        import dataclasses
        from torch import tensor
        nan, inf = float("nan"), float("inf")

        @dataclasses.dataclass
        class Box:
            inside: object

        class Sub(torch.Tensor): pass

        class MustFail(TestCase):
            def test_1(self): self.assertEqual(tensor([1, 2]), [1.9, 2.9])
            def test_2(self): self.assertEqual(tensor([255], dtype=torch.uint8), [-1])
            def test_3(self): self.assertEqual(tensor([inf]).half(), [1e6])
            def test_4(self): self.assertEqual(True, 2)
            def test_5(self): self.assertEqual(1e-8, -1e-8)
            def test_6(self): self.assertEqual(tensor([nan]), tensor([nan]))
            def test_7(self): self.assertEqual(tensor([[2]]), 2)
            def test_8(self): self.assertEqual(torch.ones(1, device="meta"), torch.ones(1))
            def test_9(self): self.assertEqual(tensor(2**24), tensor(2**24 + 1), atol=0.5, rtol=0)

            @tolerance(atol=1, rtol=0)
            def test_10(self): self.assertEqual(tensor(0.5), tensor(0.0), atol=0, rtol=0)

            def test_11(self): self.assertNotEqual(tensor([0.1]), tensor([0.1]).half())

        class MustWork(TestCase):
            @parametrize("wrap", [
                lambda x: Box({"a": {"b": x}}),
                lambda x: x.to_sparse(),
                lambda x: x * 1j,
                lambda x: x.to(torch.float8_e4m3fn),
                lambda x: x.as_subclass(Sub),
            ])
            def test_kind(self, wrap):
                one, same, two = (wrap(tensor([x])) for x in (1.0, 1.0, 2.0))
                self.assertEqual(one, same)
                self.assertNotEqual(one, two)
                self.assertEqual(one, two, atol=1.5)
                self.assertRaises(AssertionError, self.assertEqual, one, two)
                self.assertRaises(AssertionError, self.assertNotEqual, one, same)

            def test_empty(self):
                self.assertEqual(torch.empty(0, 3), torch.empty(0, 3))
                self.assertNotEqual(torch.empty(0, 3), torch.empty(0, 2))
    """

    def test_must_fail(self):
        self.check_all("MustFail.test_", {str(n): "failure" for n in range(1, 12)})

    def test_must_work(self):
        self.check_all("MustWork.test_", ["empty", *(f"kind_wrap_{n}" for n in range(5))])
