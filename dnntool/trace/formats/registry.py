"""The formats that the reader knows. To add one, write its file and list it here."""

from dnntool.trace.formats import mkl, onednn, own

FORMATS = [onednn.FORMAT, own.FORMAT, mkl.FORMAT]
