"""PNN with inner products alone."""

from ctrflow.models.pnn import PNN


class IPNN(PNN):
    has_outer_product = False
