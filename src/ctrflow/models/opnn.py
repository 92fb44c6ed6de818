"""PNN with the outer product alone."""

from ctrflow.models.pnn import PNN


class OPNN(PNN):
    has_inner_products = False
