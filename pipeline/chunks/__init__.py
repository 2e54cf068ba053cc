"""The parsed log on disk. Text is read once, into *chunks*, and every later stage works from those.

`parsing` cuts the files into `jobs`, `encoding` makes a `chunk` of their lines, and `numbering` joins the chunks to one
log. `screen` refuses a log that was misread, and `holdout` picks scattered splits. Stages read chunks as `excerpts`.
"""
