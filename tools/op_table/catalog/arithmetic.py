"""Elementwise ops, operators, reductions and random numbers."""

from inplace_lint.ops.recipes import TensorSpec
from tools.op_table.calls import (
    ABSENT,
    COMPLEX,
    FLAT,
    INDEX,
    INTEGERS,
    MASK,
    SCALAR,
    TENSOR_OR_NUMBER,
    VECTOR,
    Code,
    Either,
    Given,
    If,
    Number,
    X,
    exactly,
    floats,
    integers,
    op,
)

POSITIVE_INTEGERS = integers(4, 4, low=1)
ABOVE_ONE = floats(4, 4, low=1.1, high=2.0)
EDGES = exactly("torch.tensor([0.0, 0.25, 0.5, 1.0])", 4)

ELEMENTWISE = (
    op(
        "abs absolute acos arccos angle asin arcsin asinh arcsinh atan arctan atanh arctanh ceil conj conj_physical "
        "cos cosh deg2rad digamma erf erfc erfinv exp exp2 expm1 fix floor frac frexp i0 lgamma log log10 log1p log2 "
        "logit nan_to_num neg negative positive rad2deg reciprocal relu resolve_conj resolve_neg round rsqrt sgn "
        "sigmoid sign sin sinc sinh sqrt square tan tanh trunc hardshrink selu celu "
        "isfinite isinf isnan isneginf isposinf isreal signbit logical_not Tensor.__neg__ Tensor.__pos__ "
        "Tensor.__abs__",
        X,
    ),
    op(
        "special.digamma special.entr special.erf special.erfc special.erfcx special.erfinv special.exp2 "
        "special.expit special.expm1 special.gammaln special.i0 special.i0e special.i1 special.i1e special.log1p "
        "special.log_ndtr special.logit special.ndtr special.ndtri special.psi special.round special.sinc "
        "special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1 "
        "special.modified_bessel_i0 special.modified_bessel_i1 special.modified_bessel_k0 special.modified_bessel_k1 "
        "special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1 special.spherical_bessel_j0",
        X,
    ),
    op("acosh arccosh", ABOVE_ONE),
    op("mvlgamma special.multigammaln", ABOVE_ONE, 2),
    op("torch.polygamma special.polygamma", 1, X),
    op("Tensor.polygamma", X, 1),
    op(
        "add sub subtract mul multiply true_divide floor_divide remainder fmod copysign rsub pow xlogy "
        "special.xlogy special.xlog1py special.zeta",
        X,
        TENSOR_OR_NUMBER,
    ),
    op("float_power", TensorSpec(dtype="float64"), TENSOR_OR_NUMBER),
    op("torch.pow torch.float_power", If(Number(2.0)), X),
    op("div divide", X, TENSOR_OR_NUMBER, rounding_mode=Either(ABSENT, Given("floor"))),
    op(
        "Tensor.__add__ Tensor.__sub__ Tensor.__mul__ Tensor.__truediv__ Tensor.__pow__ Tensor.__floordiv__ "
        "Tensor.__mod__ Tensor.__radd__ Tensor.__rsub__ Tensor.__rmul__ Tensor.__rtruediv__ Tensor.__rdiv__ "
        "Tensor.__rpow__ Tensor.__rfloordiv__ Tensor.__rmod__ Tensor.__iadd__ Tensor.__isub__ Tensor.__imul__ "
        "Tensor.__itruediv__ Tensor.__ipow__ Tensor.__ifloordiv__ Tensor.__imod__",
        X,
        TENSOR_OR_NUMBER,
    ),
    op(
        "atan2 arctan2 fmax fmin maximum minimum heaviside hypot igamma igammac ldexp logaddexp logaddexp2 nextafter "
        "complex polar special.gammainc special.gammaincc dist "
        "eq ne ge gt le lt greater greater_equal less less_equal not_equal isclose allclose equal isin "
        "logical_and logical_or logical_xor Tensor.__eq__ Tensor.__ne__ Tensor.__ge__ Tensor.__gt__ Tensor.__le__ "
        "Tensor.__lt__",
        X,
        X,
    ),
    op(
        "special.chebyshev_polynomial_t special.chebyshev_polynomial_u special.chebyshev_polynomial_v "
        "special.chebyshev_polynomial_w special.hermite_polynomial_h special.hermite_polynomial_he "
        "special.laguerre_polynomial_l special.legendre_polynomial_p special.shifted_chebyshev_polynomial_t "
        "special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v "
        "special.shifted_chebyshev_polynomial_w",
        X,
        2,
    ),
    op("bitwise_not Tensor.__invert__", MASK),
    op(
        "bitwise_and bitwise_or bitwise_xor Tensor.__and__ Tensor.__or__ Tensor.__xor__ Tensor.__iand__ "
        "Tensor.__ior__ Tensor.__ixor__ Tensor.__rand__ Tensor.__ror__ Tensor.__rxor__",
        MASK,
        MASK,
    ),
    op(
        "bitwise_left_shift bitwise_right_shift gcd lcm Tensor.__lshift__ Tensor.__rshift__ Tensor.__ilshift__ "
        "Tensor.__irshift__",
        POSITIVE_INTEGERS,
        POSITIVE_INTEGERS,
    ),
    op("addcmul addcdiv", X, X, X),
    op("lerp", X, X, Either(X, Number(0.5))),
    op("clamp clip", X, 0.2, 0.8),
    op("clamp clip", X, If(X), If(X)),
    op("clamp clip", X, If(X)),
    op("clamp clip", X, max=If(X)),
    op("clamp_min clamp_max", X, Either(X, Number(0.5))),
    op("torch.where", MASK, Either(X, Number(0.0)), Either(X, Number(0.0))),
    op("torch.where", MASK, If(ABSENT)),
    op("Tensor.where", X, MASK, Either(X, Number(0.0))),
    op("masked_fill", X, MASK, Either(SCALAR, Number(0.0))),
    op("fill", X, Either(SCALAR, Number(0.5))),
    op("Tensor.fill_diagonal_", X, 0.5),
    op("zero_", X),
    op("Tensor.copy_", X, X),
    op("Tensor.apply_", X, Code("abs")),
    op("Tensor.map_", X, X, Code("max")),
    op("Tensor.map2_", X, X, X, Code("max")),
    op("real imag view_as_real view_as_real_copy", COMPLEX),
    op("view_as_complex view_as_complex_copy", floats(8, 2)),
)

REDUCTIONS = (
    op(
        "sum nansum mean nanmean prod std var std_mean var_mean amax amin aminmax all any argmax argmin count_nonzero",
        X,
        dim=Either(ABSENT, Given(1)),
    ),
    op("max min median nanmedian", X),
    op("max min", X, If(X)),
    op("max min", X, other=If(X)),
    op("max min median nanmedian", X, If(Given(1))),
    op("norm", X, p=Either(ABSENT, 1, 2, "nuc"), dim=Either(ABSENT, Given((0, 1)))),
    op(
        "softmax log_softmax logsumexp special.softmax special.log_softmax special.logsumexp cumsum cumprod cummax "
        "cummin logcumsumexp",
        X,
        1,
    ),
    op("sort argsort msort mode diff trace cov corrcoef gradient histc nonzero argwhere hash_tensor", X),
    op("torch.nonzero Tensor.nonzero", X, as_tuple=If(True)),
    op("topk kthvalue", X, 2),
    op("quantile nanquantile", X, 0.5),
    op("renorm", X, 2, 0, 1.0),
    op("trapezoid trapz cumulative_trapezoid", X, Either(X, ABSENT)),
    op("unique unique_consecutive", INTEGERS, return_inverse=Either(ABSENT, True), return_counts=Either(ABSENT, True)),
    op("bincount", INDEX),
    op("histogram", FLAT, 4),
    op("bucketize", X, EDGES),
    op("searchsorted", EDGES, X),
    op("nonzero_static", X, size=4),
    op("segment_reduce", X, "max", lengths=exactly("torch.tensor([2, 2])", 2, dtype="int64")),
    op(
        "masked.amax masked.amin masked.mean masked.median masked.prod masked.std masked.sum masked.var",
        X,
        1,
        mask=Either(MASK, ABSENT),
    ),
    op(
        "masked.cumprod masked.cumsum masked.log_softmax masked.logsumexp masked.softmax masked.softmin",
        X,
        1,
        mask=Either(MASK, ABSENT),
    ),
    op("masked.norm masked.normalize", X, 2.0, 1, mask=Either(MASK, ABSENT)),
    op("masked.logaddexp", X, X, input_mask=MASK, other_mask=MASK),
    op("cdist", X, X, p=Either(ABSENT, 1)),
    op("fake_quantize_per_tensor_affine", X, 0.1, 0, 0, 255),
)

FOURIER = (
    op(
        "fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn fft.rfft fft.rfft2 fft.rfftn fft.ihfft fft.ihfft2 "
        "fft.ihfftn fft.fftshift fft.ifftshift",
        X,
    ),
    op("fft.irfft fft.irfft2 fft.irfftn fft.hfft fft.hfft2 fft.hfftn", COMPLEX),
    op("fft.fftfreq fft.rfftfreq", 4),
    op("stft", FLAT, 4, window=VECTOR, return_complex=True),
    op("istft", COMPLEX, 6, window=floats(6, low=0.5)),
)

RANDOM = (
    op("bernoulli poisson rand_like randn_like", X),
    op("Tensor.normal_ Tensor.uniform_ Tensor.cauchy_ Tensor.exponential_ Tensor.log_normal_", X),
    op("Tensor.geometric_", X, 0.5),
    op("Tensor.random_", X),
    op("randint_like", X, 0, 4),
    op("multinomial", X, 2),
    op("torch.normal binomial", X, X),
    op("rand randn", (4, 4)),
    op("randint", 0, 4, (4, 4)),
    op("randperm", 4),
)

ENTRIES = (*ELEMENTWISE, *REDUCTIONS, *FOURIER, *RANDOM)
