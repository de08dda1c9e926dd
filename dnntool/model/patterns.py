"""Regular expressions over the descriptors field (`mds`) of any generation.

They let Polars pick types and layouts out of many signatures at once, without parsing each.
"""

DATA_TYPE = r"(?:^| )\w+?[:_](f[48]_e\dm\d|e8m0|b?f\d+|tf32|[su]\d+|boolean)[:_]"
# Whole descriptors. Workspaces and statistics get their type only after dispatch.
LATE_TYPED_DESC = r"\b(?:ws|stats)[:_]\S*"
ABSENT_DESC = r"\S*(?:_|:)undef:\S*"
# In 0.x, a descriptor is `fsrc:nchw` or `in:f32_nchw`.
ABSENT_DESC_0X = r"\bf\w+:undef\b"
BEFORE_TAG = r"(?::(?:blocked|sparse):|(?:^| )(?:f[a-z]+:|(?:in|out):[a-z0-9]+_))"
TAG = rf"{BEFORE_TAG}[^: ]+|:any:|:opaque:"  # the match includes what comes before the tag
# For the text that `argument` captures. The first group is the type; the second, the tag.
TYPE_AND_TAG = r"^([^:]+):[apo0]*:(?:blocked:)?([^:]*).*"
TYPE_PREFIX_0X = r"^(f32|[su]\d+|bf16)_"
GRAPH_TENSOR_DIMS = r":(?:variable|constant|undef):[\dx]+"


def argument(names: str) -> str:
    """Return a pattern that captures the descriptor of one of `names`, such as `src|in`."""
    return rf"(?:^| )(?:{names})[:_](\S+)"
