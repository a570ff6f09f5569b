"""The classes of `torch.optim`."""

OPTIMIZERS = (
    "ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Muon", "NAdam", "RAdam",
    "RMSprop", "Rprop", "SGD", "SparseAdam",
)  # fmt: skip
SCHEDULERS = (
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR",
    "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "OneCycleLR", "PolynomialLR", "ReduceLROnPlateau",
    "SequentialLR", "StepLR",
)  # fmt: skip
# Each divides by a running size of the gradients plus `eps`, in the weights' own dtype unless it is `fused`.
DEFAULT_EPS = {"Adagrad": 1e-10, **dict.fromkeys(("Adam", "AdamW", "Adamax", "NAdam", "RMSprop"), 1e-8)}
