"""Which logs the inputs hold, in which split, and of what form. This is decided once, for a run and for a draft.

`files` lists the inputs, without the `sidecars` beside them and with the live files of `tables`. `sources` opens each
file's `containers`, and has `dialect`, `headers` and `matching` find the form of each log in it. `splits` says which
logs are used, and `reading` hands their pieces to the parsers.
"""
