"""What the general solvers share: the forms of the product rows, and reading a policy back."""

from typing import Literal, get_args

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._base.errors import unknown

Form = Literal["occupation", "bilinear"]


def as_distributions(weights: Floats, available: Flags) -> Floats:
    """Rows that sum to 1. A row of zeros plays its first available action."""
    first = np.arange(weights.shape[1]) == available.argmax(axis=1)[:, None]
    mass = weights.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(weights, mass, out=first.astype(float), where=mass > 0))


def check_form(form: str) -> None:
    if form not in get_args(Form):
        raise unknown("form", str(form), get_args(Form))
