from dnntool.runtime.primitive.descriptor import BACKWARD, FORWARD  # noqa: F401  # TEMP-ALIAS
