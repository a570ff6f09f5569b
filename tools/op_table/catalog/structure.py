"""Views, copies, indexing, joins, conversions and factories."""

from tools.op_table.calls import (
    ABSENT,
    BATCH,
    INDEX,
    INTEGERS,
    MASK,
    PERMUTATION,
    SCALAR,
    VECTOR,
    Code,
    Either,
    If,
    Number,
    Star,
    X,
    exactly,
    floats,
    op,
)

ROW = floats(1, 4)
SPARSE = exactly("torch.eye(4).to_sparse()", 4, 4)

VIEWS = (
    op("t t_copy adjoint diagonal diagonal_copy linalg.diagonal flatten ravel alias_copy detach detach_copy", X),
    op("Tensor.view view_copy reshape", X, (2, 8)),
    op("Tensor.view_as Tensor.reshape_as", X, floats(2, 8)),
    op("transpose transpose_copy swapaxes swapdims movedim moveaxis", X, 0, 1),
    op("permute permute_copy", X, (1, 0)),
    op("squeeze squeeze_copy", BATCH, 0),
    op("unsqueeze unsqueeze_copy", X, 0),
    op("unflatten", X, 1, (2, 2)),
    op("narrow narrow_copy", X, 0, 0, 2),
    op("select select_copy", X, 0, 1),
    op("slice_copy", X, 0, 0, 2),
    op("Tensor.unfold unfold_copy", X, 1, 2, 2),
    op("as_strided as_strided_copy", X, (4, 4), (1, 4)),
    op("atleast_1d atleast_2d atleast_3d", X),
    op("Tensor.expand expand_copy broadcast_to", ROW, (4, 4)),
    op("Tensor.expand_as", ROW, X),
    op("broadcast_tensors", Star((X, VECTOR))),
    op("meshgrid", Star((VECTOR, VECTOR)), indexing="ij"),
    op("chunk unsafe_chunk split unsafe_split split_copy tensor_split hsplit vsplit", X, 2),
    op("dsplit", BATCH, 2),
    op("split_with_sizes unsafe_split_with_sizes split_with_sizes_copy", X, [2, 2]),
    op("unbind unbind_copy", X),
    op("Tensor.resize_", X, (2, 8)),
    op("Tensor.resize_as_", X, floats(2, 8)),
    op("Tensor.set_", X, X),
    op("Tensor.requires_grad_ Tensor.share_memory_", X),
    op("Tensor.resize_as_sparse_", SPARSE, SPARSE),
    op("Tensor.sparse_resize_ Tensor.sparse_resize_and_clear_", SPARSE, (8, 8), 2, 0),
)

COPIES = (
    op("clone fliplr flipud rot90 tril triu diag diag_embed diagflat", X),
    op("flip", X, (0,)),
    op("roll", X, 1, 0),
    op("Tensor.repeat tile", X, (2, 1)),
    op("repeat_interleave", X, Either(2, PERMUTATION), 0),
    op("Tensor.sum_to_size", X, (1, 4)),
    op("constant_pad_nd", X, (1, 1)),
    op("cat concat concatenate stack hstack vstack dstack row_stack column_stack", [X, X]),
    op("block_diag", Star((X, X))),
    op("cartesian_prod", Star((VECTOR, VECTOR))),
    op("combinations vander linalg.vander", VECTOR),
)

INDEXING = (
    op("Tensor.__getitem__", X, INDEX),
    op("Tensor.__setitem__", X, PERMUTATION, Either(X, Number(0.5))),
    op("gather", X, 1, INTEGERS),
    op("index_select", X, 0, INDEX),
    op("masked_select", X, MASK),
    op("take", X, INTEGERS),
    op("take_along_dim", X, INTEGERS, 1),
    op("index_add index_copy", X, 0, PERMUTATION, X),
    op("index_reduce", X, 0, INDEX, X, "mean"),
    op("index_fill", X, 0, INDEX, Either(SCALAR, Number(0.5))),
    op("index_put", X, (PERMUTATION,), X),
    op("put", X, PERMUTATION, VECTOR),
    op("masked_scatter", X, MASK, X),
    op("scatter", X, 1, INTEGERS, Either(X, Number(0.5))),
    op("scatter", X, 1, INTEGERS, value=If(Number(0.5))),
    op("scatter_add", X, 1, INTEGERS, X),
    op("scatter_reduce", X, 1, INTEGERS, X, Either("sum", "mean", "prod", "amax", "amin")),
    op("select_scatter", X, VECTOR, 0, 1),
    op("slice_scatter", X, X),
    op("diagonal_scatter", X, VECTOR),
    op("as_strided_scatter", X, X, (4, 4), (1, 4)),
    op("unravel_index", INDEX, (2, 2)),
)

CONVERSIONS = (
    op(
        "Tensor.contiguous Tensor.float Tensor.double Tensor.half Tensor.bfloat16 Tensor.cfloat Tensor.cdouble "
        "Tensor.chalf Tensor.long Tensor.int Tensor.short Tensor.char Tensor.byte Tensor.bool Tensor.cpu "
        "Tensor.to_dense Tensor.to_sparse as_tensor asarray",
        X,
    ),
    op("Tensor.to", X, Code("torch.float32")),
    op("Tensor.type", X, Either(Code("torch.float32"), ABSENT)),
    op("Tensor.type_as", X, X),
    op("Tensor.item is_nonzero", SCALAR),
    op(
        "Tensor.size Tensor.dim Tensor.ndimension numel Tensor.nelement Tensor.tolist Tensor.numpy Tensor.stride "
        "Tensor.storage_offset Tensor.element_size Tensor.data_ptr get_device Tensor.is_contiguous Tensor.is_pinned "
        "Tensor.is_shared is_complex is_conj is_floating_point is_inference is_neg is_signed is_tensor",
        X,
    ),
    op("is_same_size Tensor.is_set_to", X, X),
)

FACTORIES = (
    op("zeros ones empty", (4, 4)),
    op("full", (4, 4), 0.5),
    op("empty_strided", (4, 4), (4, 1)),
    op("zeros_like ones_like empty_like", X),
    op("full_like", X, 0.5),
    op("Tensor.new_zeros Tensor.new_ones Tensor.new_empty", X, (4, 4)),
    op("Tensor.new_full", X, (4, 4), 0.5),
    op("Tensor.new_empty_strided", X, (4, 4), (4, 1)),
    op("Tensor.new_tensor Tensor.new", X, [0.5, 0.25]),
    op("tensor", [0.5, 0.25]),
    op("scalar_tensor", 0.5),
    op("arange eye bartlett_window blackman_window hamming_window hann_window kaiser_window", 4),
    op("linspace logspace", 0.0, 1.0, 4),
    op("tril_indices triu_indices", 4, 4),
)

ENTRIES = (*VIEWS, *COPIES, *INDEXING, *CONVERSIONS, *FACTORIES)
