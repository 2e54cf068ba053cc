"""Raw logs in any form to batches of 64-bit keys.

`files` finds the inputs, `sources` opens them up, and `form` detects how each is laid out. `text` and `parquet` fill
a `LineBatch` with the tuned `tokenizer` and `kernels`, and leave whatever those doubt to the `plain` parser.
`synthetic` generates a log.
"""
