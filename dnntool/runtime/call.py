from dnntool.runtime.primitive import Call as Call  # TEMP-ALIAS
