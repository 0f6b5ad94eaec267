"""A user's file: optimizers with one planted bug each. `@caught_by` names the test that fails."""

import torch

from torchtestkit import OptimizerTestCase, dtypes

PLANTED = {}
"""By suite: the rule that its optimizer breaks, what the failure says, and the dtype."""


class Right(torch.optim.Optimizer):
    """AdamW, in pieces that a subclass can get wrong."""

    def __init__(self, params):
        defaults = {"lr": 1e-2, "betas": (0.9, 0.999), "weight_decay": 0.1, "eps": 1e-8}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure=None):
        loss = self.evaluate(closure)
        for group in self.groups():
            for p in self.parameters(group):
                self.update(p, group)
        return loss

    def evaluate(self, closure):
        with torch.enable_grad():
            return closure() if closure else None

    def groups(self):
        return self.param_groups

    def parameters(self, group):
        return [p for p in group["params"] if p.grad is not None]

    def update(self, p, group):
        state, (first, second) = self.state[p], group["betas"]
        if not state:
            state.update(mean=self.zeros(p), square=self.zeros(p))
        step = self.count(state)
        state["mean"].lerp_(p.grad, 1 - first)
        state["square"].lerp_(p.grad.square(), 1 - second)
        divisor = self.root(state["square"] / (1 - second**step), group["eps"])
        p.mul_(1 - group["lr"] * group["weight_decay"])
        self.subtract(p, group["lr"] * state["mean"] / (1 - first**step) / divisor)

    def zeros(self, p):
        return torch.zeros_like(p)

    def count(self, state):
        state["step"] = state.get("step", 0) + 1
        return state["step"]

    def root(self, square, eps):
        return square.sqrt() + eps

    def subtract(self, p, change):
        p.sub_(change)


@dtypes(torch.float32)
class TestRight(OptimizerTestCase):
    optimizer = Right

    def make_optimizer(self, params):
        return self.optimizer(params)

    def make_reference(self, params):
        return torch.optim.AdamW(params, lr=1e-2, weight_decay=0.1)


def caught_by(rule, *texts):
    def add(optimizer):
        name = f"Test{optimizer.__name__}"
        globals()[name] = type(name, (TestRight,), {"optimizer": optimizer, "__module__": __name__})
        PLANTED[name] = rule, texts, torch.float32
        return optimizer

    return add


@caught_by("lowers_a_loss", "in parameter 0, of shape [6, 4]:")
class DoesNothing(Right):
    def update(self, p, group):
        pass


@caught_by("lowers_a_loss")
class OnlyDecays(Right):
    def subtract(self, p, change):
        p = p - change


@caught_by("lowers_a_loss", "in parameter 1, of shape [4]:")
class ClimbsOnVectors(Right):
    def subtract(self, p, change):
        p.sub_(change if p.dim() > 1 else -change)


@caught_by("resuming_is_exact", "resumed after 7 steps")
class CountsOutsideItsState(Right):
    steps = 0

    def groups(self):
        self.steps += 1
        return self.param_groups

    def count(self, state):
        return self.steps


@caught_by("deepcopy_is_exact", "eps")
class KeepsAnAttribute(Right):
    def __init__(self, params):
        super().__init__(params)
        self.eps = 1e-8

    def root(self, square, eps):
        return square.sqrt() + self.eps


@caught_by("groups_are_obeyed", "in group 0: a tenth of the lr made no difference")
class RateFromDefaults(Right):
    def update(self, p, group):
        super().update(p, group | {"lr": self.defaults["lr"]})


@caught_by("groups_are_obeyed", "in group 1:")
class RateFromTheFirstGroup(Right):
    def update(self, p, group):
        super().update(p, group | {"lr": self.param_groups[0]["lr"]})


@caught_by("groups_are_obeyed", "weight_decay=0.6 made no difference")
class DecayFromDefaults(Right):
    def update(self, p, group):
        super().update(p, group | {"weight_decay": self.defaults["weight_decay"]})


@caught_by("added_group_is_obeyed", "has not moved")
class ListsItsGroupsOnce(Right):
    def groups(self):
        return self.param_groups[: self.defaults.setdefault("count", len(self.param_groups))]


@caught_by("scheduler_is_obeyed", "from step 3 on")
class KeepsItsFirstRate(Right):
    def update(self, p, group):
        super().update(p, group | {"lr": group.setdefault("first_lr", group["lr"])})


@caught_by("none_gradients_are_skipped", "NoneType")
class TakesAGradientForGranted(Right):
    def parameters(self, group):
        return group["params"]


@caught_by("none_gradients_are_skipped", "has none any more")
class CoastsWithoutAGradient(Right):
    def parameters(self, group):
        for p in group["params"]:
            if p.grad is None and p in self.state:
                p.grad = torch.zeros_like(p)
        return super().parameters(group)


@caught_by("none_gradients_are_skipped", "has not moved")
class StopsAtTheFirstNone(Right):
    def parameters(self, group):
        for p in group["params"]:
            if p.grad is None:
                break
            yield p


@caught_by("frozen_parameters_are_skipped", "parameter 0 is frozen")
class DecaysFrozenOnes(Right):
    def parameters(self, group):
        for p in group["params"]:
            p.mul_(1 if p.requires_grad else 0.999)
        return super().parameters(group)


@caught_by("closure_is_called", "never called")
class IgnoresTheClosure(Right):
    def evaluate(self, closure):
        return None


@caught_by("closure_is_called", "step returned None")
class DropsTheLoss(Right):
    def evaluate(self, closure):
        super().evaluate(closure)


@caught_by("closure_is_called", "does not require grad")
class ClosureWithoutAutograd(Right):
    def evaluate(self, closure):
        return closure() if closure else None


@caught_by("closure_is_called", "a step with a closure")
class ClosureComesLast(Right):
    def step(self, closure=None):
        super().step()
        return self.evaluate(closure)


@caught_by("state_is_on_its_device", "its state['mean'] is on cpu")
class StateOnTheCpu(Right):
    def zeros(self, p):
        return torch.zeros(p.shape, dtype=p.dtype)


@caught_by("works_in_low_precision", "dtype")
class StateInFloat32(Right):
    def zeros(self, p):
        return torch.zeros(p.shape, device=p.device)


@caught_by("works_in_low_precision", "dtypes differ")
class PromotesItsParameters(Right):
    def subtract(self, p, change):
        p.data = p.data - change.float()

    def update(self, p, group):
        self.subtract(p, group["lr"] * p.grad)


@caught_by("same_when_compiled", "compiled (actual) differs")
class DiffersWhenCompiled(Right):
    def subtract(self, p, change):
        p.sub_(change * 1.01 if torch.compiler.is_compiling() else change)


@caught_by("matches_reference", "parameter 3")
class EpsUnderTheRoot(Right):
    def root(self, square, eps):
        return (square + eps).sqrt()


@caught_by("matches_reference", "by step 1")
class CountsFromTwo(Right):
    def count(self, state):
        return super().count(state) + 1


@caught_by("groups_are_obeyed", "it follows the weight_decay of group 1")
class DecayOfTheLastGroup(Right):
    def update(self, p, group):
        super().update(p, group | {"weight_decay": self.param_groups[-1]["weight_decay"]})


@caught_by("groups_are_obeyed", "eps=100")
class EpsFromDefaults(Right):
    def root(self, square, eps):
        return square.sqrt() + self.defaults["eps"]


@caught_by("groups_are_obeyed", "lr=0 acts as lr=0.01 does")
class RateOrDefault(Right):
    def update(self, p, group):
        super().update(p, group | {"lr": group["lr"] or self.defaults["lr"]})


@caught_by("groups_are_obeyed", "weight_decay=0 acts as")
class DecayOrDefault(Right):
    def update(self, p, group):
        super().update(p, group | {"weight_decay": group["weight_decay"] or 0.1})


@caught_by("scheduler_is_obeyed", "an lr of 0")
class RateOrInitialRate(Right):
    def update(self, p, group):
        super().update(p, group | {"lr": group["lr"] or group.get("initial_lr", 0)})


@caught_by("scheduler_is_obeyed", "weight decay keeps the first lr, 0.01")
class DecaysAtTheInitialRate(Right):
    def update(self, p, group):
        p.mul_(1 - self.defaults["lr"] * group["weight_decay"])
        super().update(p, group | {"weight_decay": 0})


@caught_by("scheduler_is_obeyed", "from step 8 on")
class RenewsItsRateSeldom(Right):
    def update(self, p, group):
        if self.state[p].get("step", 0) % 5 == 0:
            group["cached"] = group["lr"]
        super().update(p, group | {"lr": group["cached"]})


@caught_by("scheduler_is_obeyed", "from step 8 on")
class KeepsItsLowestRate(Right):
    def update(self, p, group):
        group["cached"] = min(group["lr"], group.get("cached", 1))
        super().update(p, group | {"lr": group["cached"]})


@caught_by("resuming_is_exact", "1,000 steps later", "does not restore its steps")
class RestartsByALooseCount(Right):
    steps = 0

    def groups(self):
        self.steps += 1
        if self.steps % 200 == 0:
            self.state.clear()
        return self.param_groups


@caught_by("resuming_is_exact", "had taken steps before it loaded")
class HoldsOnToItsFirstState(Right):
    def update(self, p, group):
        self.state[p] = vars(self).setdefault("held", {}).setdefault(id(p), self.state[p])
        super().update(p, group)


@caught_by("resuming_is_exact", "resumed after 7 steps")
class StopsSharingItsGroups(torch.optim.Optimizer):
    """A wrapper. Loading gives the inner optimizer new groups, which a scheduler never sees."""

    def __init__(self, params):
        self.inner = Right(params)
        super().__init__(self.inner.param_groups, self.inner.defaults)
        self.step, self.state_dict = self.inner.step, self.inner.state_dict
        self.load_state_dict = self.inner.load_state_dict


@caught_by("stays_in_bounds", "that the step allocated", "not been written reaches parameter 0")
class StartsItsStateEmpty(Right):
    def update(self, p, group):
        if not self.state[p]:
            self.state[p] = {"mean": torch.empty_like(p), "square": torch.zeros_like(p)}
        super().update(p, group)


@caught_by("stays_in_bounds", "in parameter 2, of shape [3, 5]: a write 1 element past its end")
class WritesWholeVectors(Right):
    def subtract(self, p, change):
        p.as_strided([-(-p.numel() // 4) * 4], [1]).sub_(change.mean())
