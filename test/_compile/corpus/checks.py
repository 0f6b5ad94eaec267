"""Helpers that assert, in a module of their own, as a project's tests share them."""

import torch


def check_square(test, x, expected):
    test.assertEqual(x * x, expected)


def check_total(x, expected):
    total = x.sum()
    assert total.item() == expected, total


@torch.no_grad()
def check_output(model, x, expected):
    torch.testing.assert_close(model(x), expected)
