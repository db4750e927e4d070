"""The forms of the QCQP's product rows. They stand apart, since the model imports Pyomo."""

from typing import Literal, get_args

from cmarl_opt._base.errors import unknown

Form = Literal["occupation", "bilinear"]


def check_form(form: str) -> None:
    if form not in get_args(Form):
        raise unknown("form", str(form), get_args(Form))
