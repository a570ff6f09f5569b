"""The classes of `torch.nn`. Training and eval mode, `inplace` and `reduction` are tried without being named."""

from tools.op_table.calls import (
    ABSENT,
    BATCH,
    IMAGE,
    INDEX,
    INTEGERS,
    PERMUTATION,
    SIGNS,
    VOLUME,
    Code,
    Either,
    Entry,
    Given,
    If,
    X,
    floats,
    layer,
    options,
)
from tools.op_table.catalog.functional import (
    CHANNELS,
    CUBE,
    FRAMES,
    LABELS,
    LENGTHS,
    PADDING_MODES,
    RATE,
    SEQUENCE,
    SPATIAL,
    positions,
)

DEFAULTS = options()
STATE = floats(1, 2, 4)
BATCH_FIRST = Either(ABSENT, True)
MAX_NORM = Either(ABSENT, Given(1.0))
WITH_INDICES = Either(ABSENT, True)
NORMED = {1: X, 2: IMAGE, 3: VOLUME}
WIDTH = {1: 4, 2: 1, 3: 1}
ENCODER_LAYER = Code("torch.nn.TransformerEncoderLayer(4, 2, 4)")
DECODER_LAYER = Code("torch.nn.TransformerDecoderLayer(4, 2, 4)")
NORM_FIRST = Either(ABSENT, True)

PLAIN = (
    layer(
        "ReLU ReLU6 ELU SELU CELU LeakyReLU RReLU PReLU GELU SiLU Mish Hardtanh Hardswish Hardsigmoid Hardshrink "
        "Softshrink Tanhshrink Softplus Softsign LogSigmoid Sigmoid Tanh GLU Identity",
        DEFAULTS,
        X,
    ),
    layer("Threshold", options(0.5, 0.0), X),
    layer("Softmax Softmin LogSoftmax", options(1), X),
    layer("Softmax2d Flatten", DEFAULTS, CHANNELS),
    layer("Unflatten", options(1, (2, 2)), X),
    layer("Dropout AlphaDropout", options(RATE), X),
    layer("Dropout1d", options(RATE), BATCH),
    layer("Dropout2d FeatureAlphaDropout", options(RATE), IMAGE),
    layer("Dropout3d", options(RATE), VOLUME),
    layer("Linear", options(4, 4), X),
    layer("LazyLinear", options(4), X),
    layer("Bilinear", options(4, 4, 4), X, X),
    layer("Embedding", options(4, 4, max_norm=MAX_NORM), INDEX),
    layer("EmbeddingBag", options(4, 4, max_norm=MAX_NORM, mode=Either(ABSENT, "sum", "max")), INTEGERS),
    layer("LayerNorm RMSNorm", options(4, elementwise_affine=Either(ABSENT, False)), X),
    layer("GroupNorm", options(2, 4), X),
    layer("SyncBatchNorm", options(4), X),
    layer("LocalResponseNorm CrossMapLRN2d PixelShuffle ChannelShuffle", options(2), CHANNELS),
    layer("PixelUnshuffle Unfold", options(2), IMAGE),
    layer("Fold", options((3, 3), 2), BATCH),
    layer("Upsample", options(scale_factor=2, mode=Either(ABSENT, "bilinear", "bicubic", "area")), IMAGE),
    layer("UpsamplingNearest2d UpsamplingBilinear2d", options(scale_factor=2), IMAGE),
    layer("FractionalMaxPool2d", options(2, 2, return_indices=WITH_INDICES), IMAGE),
    layer("FractionalMaxPool3d", options(2, 2, return_indices=WITH_INDICES), CUBE),
)


def of_rank(rank: int) -> tuple[Entry, ...]:
    """The layers that come in one, two and three spatial dimensions."""
    sample, width = SPATIAL[rank], WIDTH[rank]
    margins = (1, 1, 1, 1, 0, 0)[: 2 * rank]
    kernel_size = (1, 3, 3)[-rank:]
    padded = {"padding": (0, 1, 1)[-rank:], "padding_mode": Either(ABSENT, *PADDING_MODES)}
    return (
        layer(f"Conv{rank}d", options(width, width, kernel_size, **padded), sample),
        layer(f"LazyConv{rank}d", options(width, kernel_size, **padded), sample),
        layer(f"ConvTranspose{rank}d", options(width, width, 1), sample),
        layer(f"LazyConvTranspose{rank}d", options(width, 1), sample),
        layer(f"BatchNorm{rank}d", options(width, track_running_stats=Either(ABSENT, False)), NORMED[rank]),
        layer(f"LazyBatchNorm{rank}d", DEFAULTS, NORMED[rank]),
        layer(f"InstanceNorm{rank}d", options(width, affine=True, track_running_stats=Either(False, True)), sample),
        layer(f"LazyInstanceNorm{rank}d", options(track_running_stats=Either(True, False)), sample),
        layer(f"AvgPool{rank}d MaxPool{rank}d", options(1), sample),
        layer(f"MaxPool{rank}d", options(1, return_indices=If(True)), sample),
        layer(f"AdaptiveAvgPool{rank}d", options(Either(2, 1)), sample),
        layer(f"AdaptiveMaxPool{rank}d", options(2, return_indices=WITH_INDICES), sample),
        layer(f"MaxUnpool{rank}d", options(1), sample, positions(rank)),
        layer(f"LPPool{rank}d", options(2.0, 1), sample),
        layer(f"ConstantPad{rank}d", options(margins, 0.5), sample),
        layer(
            f"ZeroPad{rank}d ReflectionPad{rank}d ReplicationPad{rank}d CircularPad{rank}d", options(margins), sample
        ),
    )


SEQUENCES = (
    layer("RNN GRU", options(4, 4, batch_first=BATCH_FIRST), SEQUENCE, STATE),
    layer("LSTM", options(4, 4, batch_first=BATCH_FIRST), SEQUENCE, (STATE, STATE)),
    layer("RNNCell GRUCell", options(4, 4), X, X),
    layer("LSTMCell", options(4, 4), X, (X, X)),
    layer(
        "MultiheadAttention",
        options(4, 2, batch_first=BATCH_FIRST),
        SEQUENCE,
        SEQUENCE,
        SEQUENCE,
        need_weights=Either(ABSENT, False),
    ),
    layer("TransformerEncoderLayer", options(4, 2, 4, batch_first=BATCH_FIRST, norm_first=NORM_FIRST), SEQUENCE),
    layer(
        "TransformerDecoderLayer", options(4, 2, 4, batch_first=BATCH_FIRST, norm_first=NORM_FIRST), SEQUENCE, SEQUENCE
    ),
    layer("TransformerEncoder", options(ENCODER_LAYER, 1, enable_nested_tensor=False), SEQUENCE),
    layer("TransformerDecoder", options(DECODER_LAYER, 1), SEQUENCE, SEQUENCE),
    layer("Transformer", options(4, 2, 1, 1, 4), SEQUENCE, SEQUENCE),
)

LOSSES = (
    layer(
        "L1Loss MSELoss SmoothL1Loss HuberLoss SoftMarginLoss HingeEmbeddingLoss PoissonNLLLoss "
        "MultiLabelSoftMarginLoss BCELoss BCEWithLogitsLoss CosineSimilarity PairwiseDistance",
        DEFAULTS,
        X,
        X,
    ),
    layer("KLDivLoss", options(log_target=Either(ABSENT, True)), X, X),
    layer("CrossEntropyLoss NLLLoss NLLLoss2d MultiMarginLoss", DEFAULTS, X, INDEX),
    layer("LinearCrossEntropyLoss", options(4, 4), X, INDEX),
    layer("AdaptiveLogSoftmaxWithLoss", options(4, 4, [2], 2.0), X, PERMUTATION),
    layer("MultiLabelMarginLoss", DEFAULTS, X, INTEGERS),
    layer("GaussianNLLLoss TripletMarginLoss TripletMarginWithDistanceLoss MarginRankingLoss", DEFAULTS, X, X, X),
    layer("CosineEmbeddingLoss", DEFAULTS, X, X, SIGNS),
    layer("CTCLoss", DEFAULTS, FRAMES, LABELS, LENGTHS, LENGTHS),
)

ENTRIES = (*PLAIN, *of_rank(1), *of_rank(2), *of_rank(3), *SEQUENCES, *LOSSES)
