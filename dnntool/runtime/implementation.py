from dnntool.runtime.primitive import Implementation as Implementation  # TEMP-ALIAS
