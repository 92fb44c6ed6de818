"""FNN (Zhang et al., ECIR 2016): an MLP over vectors that start from a trained FM's."""

from ctrflow.models.dnn import DNN


class FNN(DNN):
    pretrained_by = "fm"
