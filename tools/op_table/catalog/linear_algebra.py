"""Products, decompositions and solvers."""

from tools.op_table.calls import ABSENT, BATCH, DEFINITE, VECTOR, Either, Star, X, exactly, floats, op

PIVOTS = exactly("torch.tensor([1, 2, 3, 4], dtype=torch.int32)", 4, dtype="int32")
TRIPLES = floats(4, 3)

ENTRIES = (
    op("matmul mm inner kron linalg.matmul linalg.vecdot Tensor.__matmul__ Tensor.__rmatmul__ sparse.mm", X, X),
    op("tensordot", X, X, 1),
    op("bmm", BATCH, BATCH),
    op("mv", X, VECTOR),
    op("dot vdot outer ger", VECTOR, VECTOR),
    op("cross linalg.cross", TRIPLES, TRIPLES, dim=1),
    op("addmm", X, X, X),
    op("addbmm", X, BATCH, BATCH),
    op("baddbmm", BATCH, BATCH, BATCH),
    op("addmv", VECTOR, X, VECTOR),
    op("addr", X, VECTOR, VECTOR),
    op("einsum", "ij,jk->ik", Star((X, X))),
    op("linalg.multi_dot", [X, X]),
    op("chain_matmul", Star((X, X))),
    op(
        "cholesky cholesky_inverse det logdet slogdet inverse pinverse matrix_exp qr svd geqrf lu linalg.cholesky "
        "linalg.cholesky_ex linalg.cond linalg.det linalg.slogdet linalg.eig linalg.eigvals linalg.eigh "
        "linalg.eigvalsh linalg.inv linalg.inv_ex linalg.pinv linalg.lu linalg.lu_factor linalg.lu_factor_ex "
        "linalg.matrix_exp linalg.matrix_rank linalg.qr linalg.svd linalg.svdvals linalg.ldl_factor "
        "linalg.ldl_factor_ex",
        DEFINITE,
    ),
    op("svd_lowrank pca_lowrank", DEFINITE, 2),
    op("matrix_power linalg.matrix_power", DEFINITE, 2),
    op("linalg.norm linalg.vector_norm", X, Either(ABSENT, 1)),
    op("linalg.matrix_norm", X, Either(ABSENT, 1, 2, "nuc")),
    op("linalg.solve linalg.solve_ex linalg.lstsq", DEFINITE, X),
    op("linalg.solve_triangular", DEFINITE, X, upper=True),
    op("cholesky_solve triangular_solve", X, DEFINITE),
    op("linalg.lu_solve linalg.ldl_solve", DEFINITE, PIVOTS, X),
    op("lu_solve", X, DEFINITE, PIVOTS),
    op("lu_unpack", DEFINITE, PIVOTS),
    op("linalg.householder_product orgqr", X, VECTOR),
    op("ormqr", X, VECTOR, X),
    op("linalg.tensorinv", DEFINITE, 1),
    op("linalg.tensorsolve", DEFINITE, VECTOR),
)
