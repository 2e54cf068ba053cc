"""Raw logs in any form to batches of 64-bit keys.

`files` finds the inputs, `sources` opens them up, and `head` and `form` detect how each is laid out. `delimited`,
`jsonl` and `parquet` put lines into a `Draft`, with the tuned `kernels`, and leave whatever those doubt to the `plain`
parser. `finishing` runs the `rules` on the draft, and what is left of it joins a `LineBatch`.
`synthetic` generates a log.
"""
