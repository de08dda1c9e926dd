"""Tells a verbose line from a program's own text that contains its marker."""

import re

from dnntool.trace.formats import mkl
from dnntool.trace.formats.markers import MARKER

_HEAD = rf"{MARKER}(?:v\d+,)?"
_STAMP = r"(?:\d+[.,]\d{6}|[\d.,]{1,7}e\+\d+),"  # the second form is gemm_api's, 2.7 to 3.1
_COMPONENT = r"(?:(?:primitive|graph|common|ukernel|cpu|gpu),)?"
_OP = rf"{_COMPONENT}(?:exec|create|create_nested|compile)(?::\w+)?"
_FIELD = r',[^,"\n]*+'
_TIME = r",-?\d[\d.]*(?:e[-+]\d+)?"
_TEXT = r"[^\"'`\n]*"
_LEVEL = rf"{_COMPONENT}(?:error|warn|warning|debuginfo|\w+_error|sycl_exception)"
_INFO = (
    r"(?:oneDNN|DNNL|Intel)[\w() -]* v\d|Detected ISA|(?:cpu|gpu|graph|backend),"
    r"|framework:|(?:prim_)?template:|experimental |use batch_normalization|GPU convolution"
)

# These may follow text that the program has not ended. Quoted in JSON or a sentence, they fail.
_ANYWHERE = (
    rf"{_OP}(?:{_FIELD}){{6,}}{_TIME}",
    rf"{_COMPONENT}(?:exec:external|scope|wall|step|op|sample|sampling|thinned|exiting)"
    rf"(?:{_FIELD})+{_TIME}",
    rf"(?:{_OP}|{_LEVEL}),.*\.\w+:\d+",  # ends in a place in oneDNN's source
    rf"{_COMPONENT}info,(?:{_INFO}){_TEXT}",
    rf"{_LEVEL},\w+,{_TEXT}",
)
# These are free in form, so they count only on a line of their own.
_ON_OWN_LINE = (
    rf"{_STAMP}.*",
    rf"{_OP}(?:{_FIELD}){{7,}}",  # 1.0 and 1.1 give no time on a GPU
    rf"(?<=v\d,)(?!{_OP}\b)\w.*,.*",
    rf"(?:{_LEVEL}|(?:cpu|gpu|graph),\w+|{_COMPONENT}info),\w+[,:].*",
)

_MKL = (
    rf"{mkl.MARKER}(?:\w+\({_TEXT}\) [\d.]+[num]?s CNR:{_TEXT}"
    rf"|(?:oneMKL|Intel\(R\) MKL) \d{_TEXT})"
)

_WHOLE = rf"(?:{_HEAD}(?:{_STAMP})?(?:{'|'.join(_ANYWHERE)})|{_MKL})\r?\n"
RECORD = re.compile(_WHOLE.encode())
RECORD_ON_OWN_LINE = re.compile(rf"{_HEAD}(?:{'|'.join(_ON_OWN_LINE)})\n|{_WHOLE}".encode())
# Most of what a recorded program prints, matched in one step.
STAMPED_LINES = re.compile(rf"(?:{_HEAD}\d++\.\d{{6}},.*+\n)++".encode())
# The start of a record whose end has not come, or never will because the program crashed.
CUT_RECORD = re.compile(rf'{_HEAD}(?:{_STAMP}|{_OP},[cg]pu\S*,)[^"\r\n]*\Z'.encode())
