"""The lines of a log, in any form, to batches of 64-bit keys.

`delimited`, `jsonl`, `parquet` and `requests` each find the fields of some lines. `columns` turns those into keys, in
the same way for all of them: the tuned `kernels` take the usual spellings, and `fields` decides the rest. `finishing`
then runs the `rules` on these `pending` lines, and those that are left join a `batch`.
"""
