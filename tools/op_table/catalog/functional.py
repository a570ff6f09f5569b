"""`torch.nn.functional`, and its kernels under `torch`. Each `inplace` and `reduction` is tried without being named."""

from inplace_lint.ops.recipes import TensorSpec
from tools.op_table.calls import (
    ABSENT,
    BATCH,
    IMAGE,
    INDEX,
    INTEGERS,
    MASK,
    SIGNS,
    VECTOR,
    VOLUME,
    Either,
    Given,
    If,
    X,
    exactly,
    floats,
    integers,
    op,
)

ONE = floats(1)
CUBE = floats(1, 1, 4, 4, 4)
CHANNELS = floats(1, 4, 2, 2)
SEQUENCE = floats(2, 2, 4)
FRAMES = floats(4, 1, 4)
GRID = floats(1, 4, 4, 2)
LENGTHS = exactly("torch.tensor([4])", 1, dtype="int64")
LABELS = exactly("torch.tensor([[1, 2, 3, 1]])", 1, 4, dtype="int64")
RATE = Either(0.5, 0)
MODE = Either(True, False)
PADDING_MODES = ("reflect", "replicate", "circular")
SPATIAL = {1: BATCH, 2: IMAGE, 3: VOLUME}


def kernel(rank: int) -> TensorSpec:
    return floats(*((4, 4, 1) if rank == 1 else (1,) * (rank + 2)))


def positions(rank: int) -> TensorSpec:
    """Indices for unpooling the sample of this rank with a kernel of 1."""
    return integers(*SPATIAL[rank].shape)


ACTIVATIONS = (
    op(
        "F.relu F.relu6 F.elu F.selu F.celu F.leaky_relu F.gelu F.silu F.mish F.hardtanh F.hardswish F.hardsigmoid "
        "F.hardshrink F.softshrink F.tanhshrink F.softplus F.softsign F.logsigmoid F.sigmoid F.tanh F.glu F.normalize",
        X,
    ),
    op("F.rrelu torch.rrelu", X, training=MODE),
    op("F.threshold torch.threshold", X, 0.5, 0.0),
    op("F.prelu prelu", X, ONE),
    op("F.softmax F.softmin F.log_softmax", X, 1),
    op("F.gumbel_softmax", X, hard=Either(ABSENT, True)),
    op("F.dropout F.alpha_dropout torch.dropout torch.alpha_dropout", X, RATE, MODE),
    op("torch.native_dropout", X, 0.5, True),
    op("F.dropout1d", BATCH, RATE, MODE),
    op("F.dropout2d F.feature_alpha_dropout torch.feature_dropout torch.feature_alpha_dropout", IMAGE, RATE, MODE),
    op("F.dropout3d", VOLUME, RATE, MODE),
)

WEIGHTED = (
    op("F.linear", X, X, VECTOR),
    op("F.bilinear torch.bilinear", X, X, floats(4, 4, 4), VECTOR),
    *(
        op(
            f"F.conv{rank}d F.conv_transpose{rank}d torch.conv{rank}d torch.conv_transpose{rank}d",
            sample,
            kernel(rank),
            VECTOR if rank == 1 else ONE,
        )
        for rank, sample in SPATIAL.items()
    ),
    op("F.conv_tbc torch.conv_tbc", SEQUENCE, BATCH, VECTOR),
    op("torch.convolution", IMAGE, kernel(2), ONE, (1, 1), (0, 0), (1, 1), False, (0, 0), 1),
    op("torch.rnn_relu_cell torch.rnn_tanh_cell", X, X, X, X),
    op("torch.gru_cell", X, X, floats(12, 4), floats(12, 4)),
    op("torch.lstm_cell", X, (X, X), floats(16, 4), floats(16, 4)),
    op("torch.norm_except_dim torch.nuclear_norm", X),
    op("torch.frobenius_norm", X, (0, 1)),
    op("F.embedding", INDEX, X, max_norm=Either(ABSENT, Given(1.0))),
    op("F.embedding_bag", INTEGERS, X, max_norm=Either(ABSENT, Given(1.0)), mode=Either(ABSENT, "sum", "max")),
    op("torch.embedding", X, INDEX),
    op("torch.embedding_renorm_", X, INDEX, 1.0, 2.0),
    op("F.one_hot", INDEX, 4),
    op("F.batch_norm", X, VECTOR, VECTOR, VECTOR, VECTOR, MODE),
    op("torch.batch_norm", X, VECTOR, VECTOR, VECTOR, VECTOR, MODE, 0.1, 1e-5, False),
    op("torch.native_batch_norm", X, VECTOR, VECTOR, VECTOR, VECTOR, MODE, 0.1, 1e-5),
    op("F.instance_norm", BATCH, VECTOR, VECTOR, VECTOR, VECTOR, MODE),
    op("torch.instance_norm", BATCH, VECTOR, VECTOR, VECTOR, VECTOR, MODE, 0.1, 1e-5, False),
    op("F.layer_norm torch.layer_norm", X, (4,), VECTOR, VECTOR),
    op("torch.native_layer_norm", X, (4,), VECTOR, VECTOR, 1e-5),
    op("F.rms_norm torch.rms_norm", X, (4,), Either(VECTOR, ABSENT)),
    op("F.group_norm torch.group_norm", X, 2, VECTOR, VECTOR),
    op("torch.native_group_norm", X, VECTOR, VECTOR, 4, 4, 1, 2, 1e-5),
    op("F.local_response_norm", CHANNELS, 2),
    op("F.scaled_dot_product_attention", IMAGE, IMAGE, IMAGE, MASK),
    op(
        "F.multi_head_attention_forward",
        *(SEQUENCE, SEQUENCE, SEQUENCE, 4, 2, floats(12, 4), floats(12), None, None, False, 0.0, X, VECTOR),
        need_weights=Either(ABSENT, False),
    ),
)

POOLING = (
    *(
        entry
        for rank, sample in SPATIAL.items()
        for entry in (
            op(f"F.avg_pool{rank}d F.max_pool{rank}d_with_indices torch.max_pool{rank}d", sample, 1),
            op(f"F.adaptive_avg_pool{rank}d F.adaptive_max_pool{rank}d_with_indices", sample, 2),
            op(f"F.max_pool{rank}d", sample, 1, return_indices=Either(ABSENT, True)),
            op(f"F.adaptive_max_pool{rank}d", sample, 2, return_indices=Either(ABSENT, True)),
            op(f"F.max_unpool{rank}d", sample, positions(rank), 1),
            op(f"F.lp_pool{rank}d", sample, 2.0, 1),
        )
    ),
    *(op(f"F.adaptive_avg_pool{rank}d", sample, If(1)) for rank, sample in SPATIAL.items()),
    op("torch.avg_pool1d torch.max_pool1d_with_indices", BATCH, 1),
    op("torch.adaptive_avg_pool1d torch.adaptive_max_pool1d", BATCH, 2),
    op("F.fractional_max_pool2d", IMAGE, 2, 2, return_indices=Either(ABSENT, True)),
    op("F.fractional_max_pool3d", CUBE, 2, 2, return_indices=Either(ABSENT, True)),
    op("F.fractional_max_pool2d_with_indices", IMAGE, 2, 2),
    op("F.fractional_max_pool3d_with_indices", CUBE, 2, 2),
)

RESAMPLING = (
    op("F.pad", X, (1, 1), Either(ABSENT, *PADDING_MODES)),
    op("F.interpolate F.upsample", IMAGE, scale_factor=2, mode=Either(ABSENT, "bilinear", "bicubic", "area")),
    op("F.interpolate F.upsample", BATCH, scale_factor=2, mode=If("linear")),
    op("F.interpolate F.upsample", VOLUME, scale_factor=2, mode=If("trilinear")),
    op("F.upsample_nearest F.upsample_bilinear", IMAGE, scale_factor=2),
    op("F.grid_sample", IMAGE, GRID, align_corners=False),
    op("torch.grid_sampler torch.grid_sampler_2d", IMAGE, GRID, 0, 0, False),
    op("torch.grid_sampler_3d", VOLUME, floats(1, 1, 4, 4, 3), 0, 0, False),
    op("F.affine_grid", floats(1, 2, 3), (1, 1, 4, 4), False),
    op("torch.affine_grid_generator", floats(1, 2, 3), (1, 1, 4, 4), False),
    op("F.pixel_shuffle F.channel_shuffle F.native_channel_shuffle", CHANNELS, 2),
    op("torch.pixel_shuffle torch.channel_shuffle torch.native_channel_shuffle", CHANNELS, 2),
    op("F.pixel_unshuffle torch.pixel_unshuffle F.unfold", IMAGE, 2),
    op("F.fold", BATCH, (3, 3), 2),
)

LOSSES = (
    op("F.l1_loss F.mse_loss F.smooth_l1_loss F.huber_loss F.soft_margin_loss F.hinge_embedding_loss", X, X),
    op("F.poisson_nll_loss F.multilabel_soft_margin_loss", X, X),
    op("F.cosine_similarity F.pairwise_distance torch.cosine_similarity torch.pairwise_distance", X, X),
    op("F.pdist torch.pdist", X),
    op("F.kl_div", X, X, log_target=Either(ABSENT, True)),
    op("F.binary_cross_entropy", X, X, X),
    op("F.binary_cross_entropy_with_logits", X, X, X, pos_weight=VECTOR),
    op("F.cross_entropy F.nll_loss F.multi_margin_loss", X, INDEX, weight=VECTOR),
    op("F.linear_cross_entropy", X, X, INDEX),
    op("F.multilabel_margin_loss", X, INTEGERS),
    op("F.gaussian_nll_loss F.triplet_margin_loss F.triplet_margin_with_distance_loss", X, X, X),
    op("F.margin_ranking_loss", X, X, X),
    op("F.cosine_embedding_loss", X, X, SIGNS),
    op("torch.binary_cross_entropy_with_logits torch.hinge_embedding_loss torch.kl_div", X, X),
    op("torch.margin_ranking_loss torch.triplet_margin_loss", X, X, X),
    op("torch.cosine_embedding_loss", X, X, SIGNS),
    op("torch.poisson_nll_loss", X, X, True, False, 1e-8, 1),
    op("F.ctc_loss torch.ctc_loss", FRAMES, LABELS, LENGTHS, LENGTHS),
)

ENTRIES = (*ACTIVATIONS, *WEIGHTED, *POOLING, *RESAMPLING, *LOSSES)
