"""Python that must mean the same after the rewrite. Each method fills `out`, and may return."""

import contextlib
import sys
import warnings

import torch

count, x = 0, "global"


class Noisy:
    """Logs everything that is done to it, in order."""

    def __init__(self, out):
        vars(self).update(out=out, value=torch.ones(1))

    def __call__(self, name, result=None):
        self.out.append(name)
        return self if result is None else result

    def __getitem__(self, key):
        return self(("get", key), self.value)

    def __setitem__(self, key, value):
        self(("set", key, value.tolist()))

    def __setattr__(self, name, value):
        self(("set", name, value.tolist()))


class Base:
    def inherited(self):
        return "base"


class Sample(Base):
    __private = torch.ones(1)

    def control_flow(self, out):
        for i in range(6):
            if i == 1:
                continue
            if i == 4:
                break
            out.append(-i)
        while i:
            i -= 2
            match i - 1:
                case -1 as last:
                    return last
        return None

    def exceptions(self, out):
        try:
            a = torch.ones(2) * 2
            b = (a + 1) * missing
        except NameError as error:
            out.append(str(error))
        with contextlib.suppress(UnboundLocalError):
            out.append(b)
        for wrong in (lambda: 1, 1):
            try:
                wrong(a + torch.ones(3) if callable(wrong) else a)
            except (RuntimeError, TypeError) as error:
                out.append((str(error), error.__traceback__.tb_lineno))
        return a.tolist()

    def scopes(self, out, parameter=1):
        global count
        count, late = 0, []
        for i in range(2):
            count += 10
            parameter += 1
            typed: list[int] = [i]
            late += [lambda: i, lambda: i]  # noqa: B023
            squares = [(last := x * x) for x in range(3)]
            out += [x, count, typed, last]

        def inner():
            nonlocal parameter
            parameter *= 2

        inner()
        return [f() for f in late], squares, parameter

    def order_of_arguments(self, out):
        order = iter(range(9))
        return dict([(next(order), 0)], *[], k=next(order), **{"j k": next(order)})

    def order_of_targets(self, out):
        noisy = Noisy(out)
        noisy("owner")[noisy("key", 1) : 2, ...] = noisy("value", torch.ones(1))
        noisy("owner")[noisy("key", 1)] += noisy("value", 2)
        noisy("owner").value *= noisy("value", 2)

    def order_of_tensor_operations(self, out):
        a = torch.ones(1)
        out.append(((a + 1) * a.add_(1) * (a + 1)).tolist())
        out.append(((a + 1) * Noisy(out)("between", a.mul_(2))).tolist())
        out.append(torch.add(a + 1, *(a.sub_(1) for _ in range(1))).tolist())
        torch.manual_seed(0)
        out.append((torch.dropout(torch.ones(8), 0.5, True) + torch.rand(8)).tolist())

    def of_its_class(self, out):
        self.__own = self.__private.clone()
        self.__own += 1
        return super().inherited(), self.__own.tolist(), __class__.__name__

    def of_its_frame(self, out):
        y = torch.ones(1) * 2
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            warnings.warn("here", stacklevel=1)
        frame = sys._getframe()
        line = (
            Noisy(out)
            .__call__("a method call has the line of its name")
            .__call__("result", sys._getframe)
            .__call__()
            .f_lineno
        )
        return sorted(locals()), eval("y").tolist(), seen[0].lineno, frame.f_code.co_name, line

    def a_generator(self, out):
        def doubled():
            total = torch.ones(()) * 2 + (yield)
            yield total.item()

        generator = doubled()
        return next(generator), generator.send(1)
