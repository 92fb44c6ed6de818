"""A hidden layer of the MLP as one step of autograd, for training on a CPU."""
