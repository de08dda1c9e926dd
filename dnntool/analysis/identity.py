"""What stays the same about a problem when its kernel, layout or input size changes.

These are expressions over the text of signatures, so 100,000 problems need no parsing.
"""

import polars as pl

from dnntool.model import kinds, patterns
from dnntool.trace.fields import data_types

_kind, _problem = pl.col("kind"), pl.col("problem")


def is_compute_heavy() -> pl.Expr:
    """Return whether the row's kind is limited by arithmetic more than by memory."""
    return _kind.is_in(kinds.where(lambda kind: kind.is_compute_heavy))


def size(key: str) -> pl.Expr:
    """Return a named size of the problem, such as `mb`, or null if it has none."""
    return _problem.str.extract(rf"(?:^|[_\d]){key}(\d+)").cast(pl.Int64, strict=False)


def weights_dims() -> pl.Expr:
    """Return the weights' dimensions as a reorder prints them, or null for a batch of matrices."""
    groups = pl.when(size("g") > 1).then(size("g"))
    channels = [size(key) // groups.fill_null(1) for key in ("oc", "ic")]

    def dims(*sizes: pl.Expr) -> pl.Expr:
        return pl.concat_str(sizes, separator="x", ignore_nulls=True)

    return (
        pl.when(_kind.is_in(kinds.where(lambda kind: kind.is_convolution)))
        .then(dims(groups, *channels, size("kd"), size("kh"), size("kw")))
        .when(_kind == "inner_product")
        .then(dims(*map(size, ("oc", "ic", "id", "ih", "iw"))))
        .when(_kind == "matmul")
        .then(
            _problem.str.extract(r"^[^:]+:((?:1x)*\d+x\d+)(?::|$)").fill_null(
                pl.when(~_problem.str.contains("b")).then(size("k").cast(pl.String) + "x")
                + size("n").cast(pl.String)
            )
        )
    )


def layer_key() -> pl.Expr:
    """Return a key that is equal for the problems that one layer gives for inputs of any size."""
    rnn = pl.when(_kind == "rnn").then(_problem.str.extract("(sic.*)"))
    fixed = pl.coalesce(weights_dims(), rnn, _problem.str.replace_all(r"\d+", ""))
    dtype = pl.col("mds").str.extract(patterns.DATA_TYPE).fill_null("")
    return pl.concat_str("kind", "prop", "aux", dtype, fixed, separator=",")


def problem_keys(signatures: pl.DataFrame) -> pl.Series:
    """Return keys that are equal for one problem in any version, on any ISA and in any layout."""
    key = pl.concat_str(_without_shape(signatures), _shape(), separator=",")
    return signatures.select(key=key).to_series()


def _without_shape(signatures: pl.DataFrame) -> pl.Series:
    fields = ["kind", "prop", "mds", "attrs", "aux"]
    # Versions differ in which tensors of one type they list, and in whether they print defaults.
    mds = pl.col("mds").str.replace_all(patterns.ABSENT_DESC, "")
    types = data_types(mds).list.unique(maintain_order=True).list.join(":")
    post_ops = pl.col("attrs").str.extract(r"post[-_]ops:'?([^ ']*)").fill_null("")
    ops = post_ops.str.extract_all(r"eltwise_[a-z_]+|binary_[a-z]+|sum|prelu|dw").list.join("+")
    quantized = [pl.col("attrs").str.contains(mark) for mark in ("scale", "zero.points")]
    aux = (
        pl.col("aux")
        .str.replace_all(r"alg:(?:(?:de)?convolution_\w+|softmax_accurate)|runtime\S*", "")
        .str.replace_all(r"\b(?:num:\d+|(?:alpha|beta):0(?: |$)|flags:(?: |$))", "")
        .str.replace("flags:(G?)S", "flags:${1}CH")
        .str.replace_all(" ", "")
    )
    # Frameworks ask for forward_training when they only infer, and change that between releases.
    prop = pl.col("prop").str.replace("^forward.*", "forward")
    key = pl.concat_str("kind", prop, types, ops, *quantized, aux, separator=",")
    known = signatures.select(fields).unique().with_columns(key=key)
    return signatures.select(fields).join(known, on=fields, maintain_order="left")["key"]


def _shape() -> pl.Expr:
    """Return the shape without what only some versions print: the destination, dilations of 0."""
    batch = (size("b").cast(pl.String) + "x").fill_null("")
    m, n, k = (size(key).cast(pl.String) for key in "mnk")
    matmul = pl.coalesce(
        _problem.str.extract(r"^([^:]+:[^:]+)"), batch + m + "x" + k + ":" + batch + k + "x" + n
    )
    other = (
        _problem.str.replace(r" [\dx]+$", "")
        .str.replace(r"^(mb\d+)_(g\d+)", "${2}${1}_")
        .str.replace(r"^g1mb", "mb")
        .str.replace_all(r"d[dhw]0|_", "")
    )
    return pl.coalesce(pl.when(_kind == "matmul").then(matmul), other)
