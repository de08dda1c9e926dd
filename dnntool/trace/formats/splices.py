"""Recognises a line that has the fields of a call, but is made of pieces of several lines.

A later oneDNN may print new kinds, attributes and fields, so only contradictions count.
"""

import re

from dnntool.trace.formats.line_format import Record

_DIMS = r"[0-9*]+(?:x[0-9*]+)*"
_SIZE = r"_?(?:[a-z]{1,3}|beta)-?[0-9*]+(?:x[0-9]+)*(?:\.[0-9]+)?(?:e[-+][0-9]+)?"
_DIMS_PROBLEM = re.compile(rf"(?:{_DIMS}(?:[: ]{_DIMS})*)?")
_SIZES_PROBLEM = re.compile(rf"(?>{_SIZE})+")
_DESCRIPTOR = re.compile(
    r"[a-z]\w*(?::\w+)?:[a-z0]{0,4}:blocked:[\w*]*(?::[0-9x*]*)?:f[0-9a-f]+(?:[:_][a-z][\w.-]*)*"
    r"(?::[0-9]*)*"
)
_IS_DENSE = re.compile(r"blocked|:(?:[a-fA-F]|[0-9]+[a-f])+::f0$")
_NAMES = re.compile(r"[a-z0-9:]{1,16},\w*,[^,]*,(?:undef|(?:for|back)ward(?:_[a-z]{4,9})?|)")
_DESCRIPTOR_PART = re.compile(r":blocked:|:any:any:|::f[0-9]")
_LATER_PART = re.compile(r"attr-|alg:|mb[0-9]+_?ic[0-9]")
_FAMILY = re.compile(r"alg:(convolution|pooling|eltwise|binary|softmax|lrn|resampling|reduction)_")
_NEW_FIELD = re.compile(r"(?!alg:|attr-)[a-z][\w-]+[:=][\w.-]+|\(number\)|")


def is_spliced(call: Record, has_shape: bool, is_convolution: bool, has_new_fields: bool) -> bool:
    """Tells whether `call` contradicts itself. With `has_new_fields`, extra fields are fine."""
    descriptors = [each for each in call.mds.split() if _IS_DENSE.search(each)]
    family = _FAMILY.search(call.aux)
    return bool(
        not _NAMES.fullmatch(",".join((call.engine, call.kind, call.impl, call.prop)))
        or _DESCRIPTOR_PART.search(f"{call.impl} {call.attrs} {call.aux} {call.extra}")
        or _LATER_PART.search(f"{call.impl} {call.mds}")
        or not (has_new_fields or all(map(_NEW_FIELD.fullmatch, call.extra.split(","))))
        or (has_shape and family and family[1] not in call.kind)
        or (has_shape and not all(map(_DESCRIPTOR.fullmatch, descriptors)))
        or (has_shape and not _is_problem(call, is_convolution))
    )


def _is_problem(call: Record, is_convolution: bool) -> bool:
    if _DIMS_PROBLEM.fullmatch(call.problem):
        return not (is_convolution and call.prop != "undef")
    names = re.findall(r"[a-z]{2,}", call.problem)
    return bool(_SIZES_PROBLEM.fullmatch(call.problem)) and len(set(names)) == len(names)
